//! Why a request failed.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use revquic_h3::{ErrorCode, StreamError};

use crate::ConnectionError;

/// Any error of a service or of a body.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request, a body or an HTTP/3 connection failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection has ended.
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    /// The connection cannot be used for HTTP/3, for the reason given.
    #[error("the connection cannot carry HTTP/3: {0}")]
    Unsuitable(&'static str),
    /// The connection is shutting down, so the request was not sent.
    #[error("the connection is shutting down and takes no new requests")]
    GoingAway,
    /// The peer reset or rejected the request, or sent a bad message.
    #[error(transparent)]
    Stream(StreamError),
    /// The peer's message is valid HTTP/3, but the `http` crate cannot hold it.
    #[error("the peer's message cannot be represented: {0}")]
    Unrepresentable(Arc<http::Error>),
    /// Our message breaks a rule of HTTP, or a limit of the peer.
    #[error("cannot send the message: {0}")]
    Unsendable(revquic_h3::Error),
    /// The body that this end was sending returned an error.
    #[error("the outgoing body failed: {0}")]
    Body(Arc<dyn std::error::Error + Send + Sync>),
    /// This end abandoned the request, with this code: a handler or a body failed or panicked.
    #[error("the request was abandoned at this end with {0}")]
    Abandoned(ErrorCode),
    /// The body is longer than the limit given to [`read_to_end`](super::Body::read_to_end).
    #[error("the body is longer than the limit of {0} bytes")]
    TooLong(usize),
}

impl Error {
    /// Whether the server is known not to have processed the request, so that it can be sent again
    /// on a new connection, whatever its method.
    pub fn is_unprocessed(&self) -> bool {
        matches!(self, Self::GoingAway | Self::Stream(StreamError::Rejected))
    }

    pub(super) fn of_body(error: impl Into<BoxError>) -> Self {
        match error.into().downcast() {
            Ok(own) => match *own {
                Self::Body(cause) => Self::Body(cause),
                other => Self::Body(Arc::new(other)),
            },
            Err(foreign) => Self::Body(foreign.into()),
        }
    }

    pub(super) fn of_fields(error: http::Error) -> Self {
        Self::Unrepresentable(Arc::new(error))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Connection(error) => error.io_kind(),
            Error::Unsuitable(_) | Error::Unsendable(_) => ErrorKind::InvalidInput,
            Error::GoingAway | Error::Stream(StreamError::Rejected) => ErrorKind::ConnectionRefused,
            Error::Stream(StreamError::Reset(_)) => ErrorKind::ConnectionReset,
            Error::Stream(_) | Error::Unrepresentable(_) | Error::TooLong(_) => {
                ErrorKind::InvalidData
            }
            Error::Body(cause) => cause.downcast_ref().map_or(ErrorKind::Other, Self::kind),
            Error::Abandoned(_) => ErrorKind::ConnectionAborted,
        };
        Self::new(kind, error)
    }
}
