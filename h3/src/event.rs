//! What a connection reports.

use bytes::Bytes;
use revquic::StreamId;

use crate::error::{ErrorCode, StreamError};
use crate::field::Headers;
use crate::priority::Priority;

/// Something that happened on a connection, from [`Connection::poll`](crate::Connection::poll).
///
/// An incoming message is reported as `Request`, or any number of `Interim` and then `Response`;
/// any number of `Body`; perhaps `Trailers`; and `End`. `Reset` can cut that short at any point.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A request's headers arrived at a server.
    #[non_exhaustive]
    Request {
        /// The stream to answer on.
        stream: StreamId,
        /// The fields, already checked to be well-formed.
        headers: Headers,
        /// The request came in 0-RTT and may be a replay. Answer 425 unless that is harmless.
        early: bool,
    },
    /// A 1xx response arrived at a client. The final response is still to come.
    Interim {
        /// The request's stream.
        stream: StreamId,
        /// The fields, already checked to be well-formed.
        headers: Headers,
    },
    /// The final response's headers arrived at a client.
    Response {
        /// The request's stream.
        stream: StreamId,
        /// The fields, already checked to be well-formed.
        headers: Headers,
    },
    /// Body bytes can be read. Bytes left unread are not reported again until more arrive, and
    /// they hold back the peer and the message's `End`.
    Body(StreamId),
    /// Trailers followed the body.
    Trailers {
        /// The request's stream.
        stream: StreamId,
        /// The fields, already checked to be well-formed.
        headers: Headers,
    },
    /// The incoming message is complete and all of its body has been consumed.
    End(StreamId),
    /// The incoming message failed. The request is over in both directions.
    Reset {
        /// The request's stream.
        stream: StreamId,
        /// What went wrong.
        error: StreamError,
    },
    /// More body can be sent after a short write.
    Writable(StreamId),
    /// The peer wants no more of the outgoing message. The incoming one goes on.
    Stopped(StreamId, ErrorCode),
    /// The peer's transport has acknowledged the whole outgoing message.
    Delivered(StreamId),
    /// A client can send requests: for the first time, after
    /// [`Error::Blocked`](crate::Error::Blocked), or after its early data was rejected. See
    /// [`Transport`](Self::Transport) before you repeat a request.
    RequestsAvailable,
    /// The peer's settings arrived. See
    /// [`Connection::peer_settings`](crate::Connection::peer_settings).
    Settings,
    /// The peer is shutting down. Each request that it will not process gets a `Reset` with
    /// [`StreamError::Rejected`]; the others go on.
    GoAway,
    /// The client changed a request's priority. The change has been applied.
    PriorityUpdate {
        /// The request's stream.
        stream: StreamId,
        /// The new priority.
        priority: Priority,
    },
    /// An HTTP datagram arrived. If the request has no use for datagrams, cancel it with
    /// [`ErrorCode::DATAGRAM_ERROR`].
    Datagram {
        /// The request that it belongs to.
        stream: StreamId,
        /// The payload.
        payload: Bytes,
    },
    /// An event of the transport that is not about streams or datagrams.
    ///
    /// After `EarlyDataRejected` every request is forgotten and stream IDs start again, so send
    /// the requests anew. After `Closed`, a message that had arrived whole can still be read to
    /// its `End`; any other has failed.
    ///
    /// Under an early key, first ask [`early_key_verdict`](revquic::Connection::early_key_verdict):
    /// unless it is `NeverAccepted`, a rejected request may have run all the same.
    Transport(revquic::Event),
}

impl Event {
    /// The request that the event is about, if any.
    pub fn stream(&self) -> Option<StreamId> {
        match self {
            Self::Request { stream, .. }
            | Self::Interim { stream, .. }
            | Self::Response { stream, .. }
            | Self::Body(stream)
            | Self::Trailers { stream, .. }
            | Self::End(stream)
            | Self::Reset { stream, .. }
            | Self::Writable(stream)
            | Self::Stopped(stream, _)
            | Self::Delivered(stream)
            | Self::PriorityUpdate { stream, .. }
            | Self::Datagram { stream, .. } => Some(*stream),
            Self::RequestsAvailable | Self::Settings | Self::GoAway | Self::Transport(_) => None,
        }
    }
}
