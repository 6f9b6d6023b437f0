//! What makes a request, a response or a trailer section well-formed (RFC 9114 section 4).
//! The same rules check what we send and what we receive.

use std::fmt;

use crate::field::{Field, decimal};
use crate::priority::Priority;
use crate::words::has_control;

/// The rule that a message breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Malformed {
    /// A field name has an upper-case letter.
    UpperCaseName,
    /// A field name is empty or has a character that names cannot have.
    InvalidName,
    /// A field value has a control character, such as a line break.
    InvalidValue,
    /// The field belongs to an HTTP/1.1 connection.
    ConnectionSpecific(&'static str),
    /// A pseudo-header field is unknown, or has no place in this kind of message.
    UnexpectedPseudoHeader,
    /// A pseudo-header field follows an ordinary field.
    LatePseudoHeader,
    /// The field appears more than once.
    Repeated(&'static str),
    /// The field is required.
    Missing(&'static str),
    /// The field's value is not one that it can have.
    Invalid(&'static str),
    /// `host` and `:authority` differ.
    AuthorityMismatch,
    /// The body is longer or shorter than `content-length`, or the message can have none.
    BodyLength,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UpperCaseName => "a field name has an upper-case letter",
            Self::InvalidName => "a field name is empty or has a forbidden character",
            Self::InvalidValue => "a field value has a control character",
            Self::ConnectionSpecific(name) => return write!(f, "HTTP/3 forbids `{name}` here"),
            Self::UnexpectedPseudoHeader => "a pseudo-header field is unknown or out of place",
            Self::LatePseudoHeader => "a pseudo-header field follows an ordinary field",
            Self::Repeated(name) => return write!(f, "`{name}` appears more than once"),
            Self::Missing(name) => return write!(f, "`{name}` is missing"),
            Self::Invalid(name) => return write!(f, "`{name}` has an invalid value"),
            Self::AuthorityMismatch => "`host` and `:authority` differ",
            Self::BodyLength => "the body differs from the length announced for it",
        })
    }
}

impl std::error::Error for Malformed {}

/// A request's method, as far as it changes how messages are handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Method {
    Head,
    Connect,
    OtherSafe,
    #[default]
    Unsafe,
}

/// What may follow a header section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Content {
    pub length: Option<u64>,
    /// A tunnel carries only DATA frames, so it has no trailers.
    pub tunnel: bool,
}

impl Content {
    const TUNNEL: Self = Self {
        length: None,
        tunnel: true,
    };

    fn of(length: Option<u64>) -> Self {
        Self {
            length,
            tunnel: false,
        }
    }
}

pub(crate) struct RequestHead {
    pub method: Method,
    pub extended_connect: bool,
    pub content: Content,
    pub priority: Priority,
}

pub(crate) fn check_request<'a>(
    fields: impl IntoIterator<Item = Field<'a>>,
) -> Result<RequestHead, Malformed> {
    let found = scan(fields, Section::Request)?;
    let name = found.method.ok_or(Malformed::Missing(":method"))?;
    let method = match name {
        b"GET" | b"OPTIONS" | b"TRACE" => Method::OtherSafe,
        b"HEAD" => Method::Head,
        b"CONNECT" => Method::Connect,
        _ if is_token(name) => Method::Unsafe,
        _ => return Err(Malformed::Invalid(":method")),
    };
    match found.protocol {
        Some(_) if method != Method::Connect => return Err(Malformed::UnexpectedPseudoHeader),
        Some(protocol) if !is_token(protocol) => return Err(Malformed::Invalid(":protocol")),
        None if method == Method::Connect => {
            if found.scheme.is_some() || found.path.is_some() {
                return Err(Malformed::UnexpectedPseudoHeader);
            }
            check_host(found.authority)?;
        }
        _ => check_target(&found, name)?,
    }
    if found
        .authority
        .zip(found.host)
        .is_some_and(|(authority, host)| authority != host)
    {
        return Err(Malformed::AuthorityMismatch);
    }
    Ok(RequestHead {
        method,
        extended_connect: found.protocol.is_some(),
        content: match method {
            Method::Connect => Content::TUNNEL,
            _ => Content::of(found.content_length),
        },
        priority: found.priority,
    })
}

/// Checks a response to a request with this method. `None` stands for an interim response.
pub(crate) fn check_response<'a>(
    fields: impl IntoIterator<Item = Field<'a>>,
    method: Method,
) -> Result<Option<Content>, Malformed> {
    let found = scan(fields, Section::Response)?;
    let status = found.status.ok_or(Malformed::Missing(":status"))?;
    match (decimal(status).filter(|_| status.len() == 3), method) {
        (None | Some(..100 | 101), _) => Err(Malformed::Invalid(":status")),
        (Some(100..200), _) => Ok(None),
        (Some(200..300), Method::Connect) => Ok(Some(Content::TUNNEL)),
        (Some(204 | 304), _) | (_, Method::Head) => Ok(Some(Content::of(Some(0)))),
        _ => Ok(Some(Content::of(found.content_length))),
    }
}

pub(crate) fn check_trailers<'a>(
    fields: impl IntoIterator<Item = Field<'a>>,
) -> Result<(), Malformed> {
    scan(fields, Section::Trailers).map(drop)
}

fn check_target(found: &Found<'_>, method: &[u8]) -> Result<(), Malformed> {
    let scheme = found.scheme.ok_or(Malformed::Missing(":scheme"))?;
    let path = found.path.ok_or(Malformed::Missing(":path"))?;
    if has_control(path, b'!') {
        return Err(Malformed::Invalid(":path"));
    }
    if scheme == b"https"
        || scheme.eq_ignore_ascii_case(b"https")
        || scheme.eq_ignore_ascii_case(b"http")
    {
        if !(path.starts_with(b"/") || path == b"*" && method == b"OPTIONS") {
            return Err(Malformed::Invalid(":path"));
        }
        return check_host(found.authority.or(found.host));
    }
    let well_formed = scheme.first().is_some_and(u8::is_ascii_alphabetic)
        && scheme
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
    if !well_formed {
        return Err(Malformed::Invalid(":scheme"));
    }
    if found
        .authority
        .is_some_and(|authority| has_control(authority, b'!'))
    {
        return Err(Malformed::Invalid(":authority"));
    }
    Ok(())
}

fn check_host(authority: Option<&[u8]>) -> Result<(), Malformed> {
    let authority = authority.ok_or(Malformed::Missing(":authority"))?;

    if authority.is_empty() || classes(authority) & NOT_IN_HOST != 0 {
        return Err(Malformed::Invalid(":authority"));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Request,
    Response,
    Trailers,
}

#[derive(Default)]
struct Found<'a> {
    method: Option<&'a [u8]>,
    scheme: Option<&'a [u8]>,
    authority: Option<&'a [u8]>,
    path: Option<&'a [u8]>,
    protocol: Option<&'a [u8]>,
    status: Option<&'a [u8]>,
    host: Option<&'a [u8]>,
    content_length: Option<u64>,
    priority: Priority,
}

/// Applies the rules for single fields and picks out those that other rules depend on.
fn scan<'a>(
    fields: impl IntoIterator<Item = Field<'a>>,
    section: Section,
) -> Result<Found<'a>, Malformed> {
    let mut found = Found::default();
    let mut past_pseudo_headers = false;
    for Field { name, value, .. } in fields {
        if has_control(value, b' ')
            && value
                .iter()
                .any(|&byte| byte.is_ascii_control() && byte != b'\t')
        {
            return Err(Malformed::InvalidValue);
        }
        if name.first() != Some(&b':') {
            past_pseudo_headers = true;
            found.ordinary(name, value, section)?;
            continue;
        }
        let (slot, name) = match (section, name) {
            (Section::Request, b":method") => (&mut found.method, ":method"),
            (Section::Request, b":scheme") => (&mut found.scheme, ":scheme"),
            (Section::Request, b":authority") => (&mut found.authority, ":authority"),
            (Section::Request, b":path") => (&mut found.path, ":path"),
            (Section::Request, b":protocol") => (&mut found.protocol, ":protocol"),
            (Section::Response, b":status") => (&mut found.status, ":status"),
            _ => return Err(Malformed::UnexpectedPseudoHeader),
        };
        if past_pseudo_headers {
            return Err(Malformed::LatePseudoHeader);
        }
        if slot.replace(value).is_some() {
            return Err(Malformed::Repeated(name));
        }
    }
    Ok(found)
}

impl<'a> Found<'a> {
    fn ordinary(
        &mut self,
        name: &[u8],
        value: &'a [u8],
        section: Section,
    ) -> Result<(), Malformed> {
        let request = section == Section::Request;
        let forbidden = |name| Err(Malformed::ConnectionSpecific(name));
        match name {
            b"connection" => return forbidden("connection"),
            b"keep-alive" => return forbidden("keep-alive"),
            b"proxy-connection" => return forbidden("proxy-connection"),
            b"transfer-encoding" => return forbidden("transfer-encoding"),
            b"upgrade" => return forbidden("upgrade"),
            b"te" if !(request && value.eq_ignore_ascii_case(b"trailers")) => {
                return forbidden("te");
            }
            b"content-length" => {
                let length = decimal(value).ok_or(Malformed::Invalid("content-length"))?;
                if self
                    .content_length
                    .replace(length)
                    .is_some_and(|other| other != length)
                {
                    return Err(Malformed::Repeated("content-length"));
                }
            }
            b"host" if request => {
                if self.host.is_some() {
                    return Err(Malformed::Repeated("host"));
                }
                self.host = Some(value);
            }
            b"priority" if request => {
                self.priority = self.priority.updated(value).unwrap_or(self.priority);
            }
            _ => match classes(name) & NOT_TOKEN {
                LOWER_CASE => {}
                UPPER_CASE => return Err(Malformed::UpperCaseName),
                _ => return Err(Malformed::InvalidName),
            },
        }
        Ok(())
    }
}

// Each class has the bits of the one before it, so an OR over a string gives the worst.
const LOWER_CASE: u8 = 0b001;
const UPPER_CASE: u8 = 0b011;
const NOT_TOKEN: u8 = 0b111;
/// Apart from those: white space, and what would end the host in a URI or make it user information.
const NOT_IN_HOST: u8 = 0b1000;

static CLASS: [u8; 256] = {
    let mut table = [NOT_TOKEN; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = match byte {
            b'A'..=b'Z' => UPPER_CASE,
            b'a'..=b'z' | b'0'..=b'9' | b'#'..=b'\'' | b'^'..=b'`' => LOWER_CASE,
            b'!' | b'*' | b'+' | b'-' | b'.' | b'|' | b'~' => LOWER_CASE,
            _ => NOT_TOKEN,
        };
        if matches!(byte, 0..=b' ' | b'@' | b'/' | b'\\' | b'?' | b'#') {
            table[byte as usize] |= NOT_IN_HOST;
        }
        byte += 1;
    }
    table
};

fn classes(text: &[u8]) -> u8 {
    text.iter()
        .fold(0, |seen, &byte| seen | CLASS[usize::from(byte)])
}

pub(crate) fn is_token(text: &[u8]) -> bool {
    matches!(classes(text) & NOT_TOKEN, LOWER_CASE | UPPER_CASE)
}
