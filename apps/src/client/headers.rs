//! The request headers that the user asks for.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::args::RequestArgs;
use crate::failure::{Exit, Failure};

/// HTTP/3 forbids these (RFC 9114 section 4.2).
const CONNECTION_SPECIFIC: [&str; 5] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug, PartialEq)]
pub(super) struct Header {
    /// In lower case.
    pub name: String,
    /// `None` only keeps the default header of that name from being sent.
    pub value: Option<Vec<u8>>,
}

impl Header {
    /// Whether it is meant for the origin on the command line alone.
    pub(super) fn is_private(&self) -> bool {
        matches!(
            &*self.name,
            "authorization" | "proxy-authorization" | "cookie" | "host"
        )
    }
}

/// Those of `-H`, then the defaults that they do not replace.
pub(super) fn from_args(args: &RequestArgs) -> Result<Vec<Header>, Failure> {
    let mut headers = Vec::new();
    for argument in &args.headers {
        let Some(path) = argument.as_bytes().strip_prefix(b"@") else {
            headers.push(parse(argument.as_bytes())?);
            continue;
        };
        let text = read_text(OsStr::from_bytes(path))?;
        for line in text
            .split(|b| matches!(b, b'\n' | b'\r'))
            .map(<[u8]>::trim_ascii)
        {
            if !line.is_empty() {
                headers.push(parse(line)?);
            }
        }
    }
    let defaults = [
        (
            "user-agent",
            Some(concat!("revquic/", env!("CARGO_PKG_VERSION")).to_owned()),
        ),
        ("accept", Some("*/*".to_owned())),
        (
            "authorization",
            args.user.as_ref().map(|user| basic(user.as_bytes())),
        ),
        (
            "range",
            args.range.as_ref().map(|range| format!("bytes={range}")),
        ),
        (
            "content-type",
            args.data_binary
                .first()
                .map(|_| "application/x-www-form-urlencoded".to_owned()),
        ),
    ];
    for (name, value) in defaults {
        if value.is_some() && headers.iter().all(|header| header.name != name) {
            headers.push(Header {
                name: name.into(),
                value: value.map(String::into_bytes),
            });
        }
    }
    Ok(headers)
}

/// An `Authorization` value for `user:password`.
pub(super) fn basic(credentials: &[u8]) -> String {
    let no_password: &[u8] = if credentials.contains(&b':') {
        b""
    } else {
        b":"
    };
    format!(
        "Basic {}",
        BASE64_STANDARD.encode([credentials, no_password].concat())
    )
}

pub(super) fn is_token(text: &[u8]) -> bool {
    !text.is_empty()
        && text
            .iter()
            .all(|b| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(b))
}

fn read_text(path: &OsStr) -> Result<Vec<u8>, Failure> {
    const MAX_LEN: u64 = 1 << 20;
    let unreadable = |why: &dyn std::fmt::Display| {
        Exit::Read.because(format!(
            "cannot read headers from {}: {why}",
            path.display()
        ))
    };
    let mut text = Vec::new();
    let file = super::input::open(path.as_ref());
    file.and_then(|file| file.take(MAX_LEN).read_to_end(&mut text))
        .map_err(|error| unreadable(&error))?;
    if text.len() as u64 == MAX_LEN {
        return Err(unreadable(&"it is larger than 1 MiB"));
    }
    if text.contains(&0) {
        return Err(unreadable(&"it is UTF-16 or not text; save it as UTF-8"));
    }
    Ok(text
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&text)
        .to_vec())
}

fn parse(line: &[u8]) -> Result<Header, Failure> {
    let bad = |why: &str| {
        Exit::Usage.because(format!(
            "bad header \"{}\": {why}",
            String::from_utf8_lossy(line)
        ))
    };
    let (name, value) = match line.iter().position(|b| *b == b':') {
        Some(colon) => (
            &line[..colon],
            Some(line[colon + 1..].trim_ascii()).filter(|value| !value.is_empty()),
        ),
        None => (
            line.strip_suffix(b";")
                .ok_or_else(|| bad("expected \"Name: value\""))?,
            Some(&[][..]),
        ),
    };
    if !is_token(name.trim_ascii()) {
        return Err(bad("that is not a header name"));
    }
    let name = String::from_utf8_lossy(name.trim_ascii()).to_ascii_lowercase();
    if value.is_some_and(|value| value.iter().any(|b| b.is_ascii_control() && *b != b'\t')) {
        return Err(bad("its value has a control character"));
    }
    if value.is_some() && CONNECTION_SPECIFIC.contains(&&*name) {
        return Err(bad("HTTP/3 does not allow it"));
    }
    Ok(Header {
        name,
        value: value.map(Vec::from),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_set_removed_or_empty() {
        let value = |line: &str| parse(line.as_bytes()).unwrap().value;
        assert_eq!(parse(b"X-A: 1").unwrap().name, "x-a");
        assert_eq!(value("a:  b: c "), Some(b"b: c".into()));
        assert_eq!(value("a:"), None);
        assert_eq!(value("a;"), Some(Vec::new()));
        for bad in [
            "a",
            ":path: /",
            "a b: c",
            "a: b\r\nc: d",
            "Connection: close",
        ] {
            assert!(parse(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
