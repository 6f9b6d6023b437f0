//! Between HTTP/3's field sections and the types of the `http` crate.

use http::header::{CONTENT_LENGTH, COOKIE, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Request, Response, Uri, Version, request, response};
use revquic_h3::{Field, Headers};

/// The `:protocol` of an extended CONNECT request (RFC 9220), as an extension of the request.
///
/// The server must turn on [`Config::extended_connect`](super::Config::extended_connect). The two
/// bodies are the tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol(String);

impl Protocol {
    /// The protocol with this name, such as `websocket`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// Its name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The fields of `headers`, without those of HTTP/1.1 connections, which HTTP/3 forbids and
/// services that were written for any version may set.
pub(super) fn ordinary(headers: &HeaderMap, is_request: bool) -> impl Iterator<Item = Field<'_>> {
    let allowed = headers
        .iter()
        .filter(move |(name, value)| match name.as_str() {
            "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade" => {
                false
            }
            "te" => is_request && value.as_bytes().eq_ignore_ascii_case(b"trailers"),
            _ => true,
        });
    allowed.map(|(name, value)| Field {
        name: name.as_ref(),
        value: value.as_bytes(),
        never_index: value.is_sensitive(),
    })
}

pub(super) fn announce_length(headers: &mut HeaderMap, len: Option<u64>) {
    if let (Some(len), Ok(entry)) = (len, headers.try_entry(CONTENT_LENGTH)) {
        let _optional = entry.or_try_insert(len.into());
    }
}

pub(super) fn of_request<'a>(head: &'a request::Parts, path: &'a str) -> Vec<Field<'a>> {
    let protocol = head.extensions.get::<Protocol>().map(Protocol::as_str);
    let has_target = head.method != Method::CONNECT || protocol.is_some();
    let scheme = head.uri.scheme_str().unwrap_or("https");
    let pseudo = [
        (":method", Some(head.method.as_str())),
        (":scheme", has_target.then_some(scheme)),
        (":authority", head.uri.authority().map(|host| host.as_str())),
        (":path", has_target.then_some(path)),
        (":protocol", protocol),
    ];
    let present = pseudo
        .into_iter()
        .filter_map(|(name, value)| Some(Field::new(name, value?)));
    present.chain(ordinary(&head.headers, true)).collect()
}

/// The path and query. Unlike the URI's own, they never begin with the query.
pub(super) fn path_of(uri: &Uri) -> String {
    let path = Some(uri.path())
        .filter(|path| !path.is_empty())
        .unwrap_or("/");
    match uri.query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    }
}

pub(super) fn of_response(head: &response::Parts) -> Vec<Field<'_>> {
    let status = Field::new(":status", head.status.as_str());
    std::iter::once(status)
        .chain(ordinary(&head.headers, false))
        .collect()
}

pub(super) fn header_map(section: &Headers) -> http::Result<HeaderMap> {
    let mut map = HeaderMap::new();
    for field in section.iter().filter(|field| !field.name.starts_with(b":")) {
        let mut value = HeaderValue::from_bytes(field.value)?;
        value.set_sensitive(field.never_index);
        map.try_append(HeaderName::from_bytes(field.name)?, value)?;
    }
    // Clients split cookies for compression, and services expect one line (RFC 9114 section 4.2.1).
    if map.get_all(COOKIE).iter().nth(1).is_some() {
        let mut joined = HeaderValue::try_from(section.cookie().unwrap_or_default())?;
        joined.set_sensitive(map.get_all(COOKIE).iter().any(HeaderValue::is_sensitive));
        map.try_insert(COOKIE, joined)?;
    }
    Ok(map)
}

pub(super) fn request(section: &Headers) -> http::Result<Request<()>> {
    let mut uri = Uri::builder();
    if let Some(authority) = section.authority() {
        uri = uri.authority(authority);
        if let Some(scheme) = section.scheme() {
            uri = uri.scheme(scheme);
        }
    }
    if let Some(path) = section.path() {
        uri = uri.path_and_query(path);
    }
    let mut request = Request::builder()
        .version(Version::HTTP_3)
        .method(section.method().unwrap_or_default())
        .uri(uri.build()?)
        .body(())?;
    *request.headers_mut() = header_map(section)?;
    if let Some(name) = section.protocol() {
        let protocol = Protocol::new(String::from_utf8_lossy(name));
        request.extensions_mut().insert(protocol);
    }
    Ok(request)
}

pub(super) fn response(section: &Headers) -> http::Result<Response<()>> {
    let mut response = Response::builder()
        .version(Version::HTTP_3)
        .status(section.status().unwrap_or_default())
        .body(())?;
    *response.headers_mut() = header_map(section)?;
    Ok(response)
}

/// Whether a response is all head, whatever its `content-length` says.
pub(super) fn lacks_content(method: &Method, status: http::StatusCode) -> bool {
    !is_tunnel(method, status) && (method == Method::HEAD || matches!(status.as_u16(), 204 | 304))
}

pub(super) fn is_tunnel(method: &Method, status: http::StatusCode) -> bool {
    method == Method::CONNECT && status.is_success()
}
