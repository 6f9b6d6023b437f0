//! From a request's `:path` to a path below the root.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::upload::PARTIAL_PREFIX;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

#[derive(Debug, PartialEq)]
pub(super) struct Target<'a> {
    /// Relative, and made of plain names only.
    pub path: PathBuf,
    pub ends_with_slash: bool,
    /// With its question mark, or empty.
    query: &'a [u8],
}

impl<'a> Target<'a> {
    /// Fails with the status to answer with.
    pub(super) fn parse(raw: &'a [u8]) -> Result<Self, u16> {
        const MAX_LEN: usize = 8192;
        if raw.len() > MAX_LEN {
            return Err(414);
        }
        let (encoded, query) =
            raw.split_at(raw.iter().position(|b| *b == b'?').unwrap_or(raw.len()));
        let is_escape = |after: &[u8]| {
            after
                .get(..2)
                .is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
        };
        if !encoded.starts_with(b"/") || !encoded.split(|b| *b == b'%').skip(1).all(is_escape) {
            return Err(400);
        }
        let mut path = PathBuf::new();
        for segment in encoded.split(|b| *b == b'/') {
            let name: std::borrow::Cow<'_, [u8]> = percent_decode(segment).into();
            match &*name {
                b"" | b"." => {}
                b".." if path.pop() => {}
                b".." => return Err(400),
                name if name.contains(&0) => return Err(400),
                name if name.contains(&b'/') || is_partial_upload(name) => return Err(404),
                name => path.push(OsStr::from_bytes(name)),
            }
        }
        Ok(Self {
            path,
            ends_with_slash: encoded.ends_with(b"/"),
            query,
        })
    }

    /// The same target with a slash at the end. It is rebuilt from the names, because echoing
    /// `//host/..` would send the client to another site.
    pub(super) fn as_folder(&self) -> String {
        let mut location = format!(
            "/{}",
            percent_encode(self.path.as_os_str().as_bytes(), RESERVED)
        );
        if !location.ends_with('/') {
            location.push('/');
        }
        location.extend(percent_encode(self.query, percent_encoding::CONTROLS));
        location
    }
}

/// Ignores case, as some file systems do.
fn is_partial_upload(name: &[u8]) -> bool {
    name.get(..PARTIAL_PREFIX.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(PARTIAL_PREFIX.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(raw: &str) -> Result<PathBuf, u16> {
        Target::parse(raw.as_bytes()).map(|target| target.path)
    }

    #[test]
    fn names_are_decoded_once() {
        assert_eq!(path("/"), Ok("".into()));
        assert_eq!(path("/a%20b/caf%C3%A9+é?x=%zz/.."), Ok("a b/café+é".into()));
        assert_eq!(path("//a/./b/../%252e%252e"), Ok("a/%2e%2e".into()));
    }

    #[test]
    fn bad_targets_get_their_status() {
        for raw in [
            "",
            "a",
            "/..",
            "/a/../..",
            "/%2e%2E/x",
            "/a%00",
            "/%",
            "/%4",
            "/%zz",
        ] {
            assert_eq!(path(raw), Err(400), "{raw}");
        }
        assert_eq!(path("/..%2fsecret"), Err(404));
        assert_eq!(path(&format!("/{PARTIAL_PREFIX}1")), Err(404));
        assert_eq!(path(&"/a".repeat(5000)), Err(414));
    }

    #[test]
    fn a_folder_redirect_stays_on_this_site() {
        let location = |raw: &str| Target::parse(raw.as_bytes()).unwrap().as_folder();
        assert_eq!(location("//other.test?a=b"), "/other.test/?a=b");
        assert_eq!(location("/\\other.test"), "/%5Cother.test/");
        assert_eq!(location("/a/.."), "/");
    }
}
