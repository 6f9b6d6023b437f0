//! A response, before it is sent.

use std::borrow::Cow;
use std::io;

use smallvec::SmallVec;

use crate::body::Body;

pub(super) struct Reply {
    pub status: u16,
    pub headers: SmallVec<[(&'static str, Cow<'static, str>); 6]>,
    /// `None` only for statuses that cannot have one.
    pub body: Option<Body>,
}

impl Reply {
    pub(super) fn new(status: u16, body: Option<Body>) -> Self {
        Self {
            status,
            headers: SmallVec::new(),
            body,
        }
    }

    pub(super) fn text(status: u16, text: String) -> Self {
        Self::new(status, Some(Body::memory(text)))
            .with("content-type", "text/plain; charset=utf-8")
    }

    /// A response whose body just names its status.
    pub(super) fn status(status: u16) -> Self {
        Self::text(status, format!("{status} {}\n", phrase(status)))
    }

    pub(super) fn with(mut self, name: &'static str, value: impl Into<Cow<'static, str>>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

/// The status that tells a client about a file system error.
pub(super) fn status_for(error: io::Error) -> u16 {
    use io::ErrorKind::*;
    match (error.kind(), error.raw_os_error()) {
        (NotFound | NotADirectory | InvalidFilename, _) | (_, Some(libc::ELOOP | libc::ENXIO)) => {
            404
        }
        (PermissionDenied | ReadOnlyFilesystem, _) => 403,
        (IsADirectory | DirectoryNotEmpty, _) => 409,
        (AlreadyExists, _) => 412,
        (FileTooLarge, _) => 413,
        (OutOfMemory, _) | (_, Some(libc::EMFILE | libc::ENFILE)) => 503,
        (StorageFull | QuotaExceeded, _) => 507,
        _ => 500,
    }
}

fn phrase(status: u16) -> &'static str {
    match status {
        201 => "Created",
        301 => "Moved Permanently",
        400 => "Bad Request",
        403 => "Forbidden",
        404 => "Not Found",
        405 => "Method Not Allowed",
        409 => "Conflict",
        412 => "Precondition Failed",
        413 => "Content Too Large",
        414 => "URI Too Long",
        416 => "Range Not Satisfiable",
        425 => "Too Early",
        501 => "Not Implemented",
        503 => "Service Unavailable",
        507 => "Insufficient Storage",
        _ => "Internal Server Error",
    }
}
