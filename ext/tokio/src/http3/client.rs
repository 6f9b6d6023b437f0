//! Sending requests.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Method, Request, Response, request};
use revquic::{AppCode, StreamId, StreamKind};
use revquic_h3::{Config, ErrorCode};

use super::incoming::Incoming;
use super::outgoing::{Cut, Outgoing};
use super::session::Sending;
use super::{Body, BoxError, Error, Session, fields};
use crate::Connection;
use crate::engine::{Link, Parts, Topic};

/// Sends requests over one connection. Clones share it, and it is a `tower` service.
///
/// The connection shuts down gracefully when the last clone, request and body are gone. The client
/// does not reconnect, retry or follow redirects.
///
/// The [module's page](super) has an example.
#[derive(Clone, Debug)]
pub struct Client {
    connection: Connection,
}

impl Client {
    /// Speaks HTTP/3 on a connection that negotiated [`ALPN`](super::ALPN) and is otherwise unused.
    pub fn new(connection: Connection) -> Result<Self, Error> {
        Self::with_config(connection, Config::default())
    }

    /// Like [`new`](Self::new), with other HTTP/3 settings.
    pub fn with_config(connection: Connection, config: Config) -> Result<Self, Error> {
        Session::start(&connection, &config, false)?;
        Ok(Self { connection })
    }

    /// The QUIC connection, for its statistics, its ticket and the like.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Sends a request, and waits for the head of the final response.
    ///
    /// The request needs a host, in its URI or in a `host` header. Its body is sent by a task of
    /// its own, so a response can be read while the upload goes on. A body of known size gets a
    /// `content-length`. Headers that only HTTP/1.1 has, such as `connection`, are left out.
    ///
    /// Dropping the future cancels the request and its upload.
    pub fn send<B>(&self, request: Request<B>) -> ResponseFuture
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        ResponseFuture(Box::pin(exchange(
            Arc::clone(&self.connection.link),
            request,
        )))
    }

    /// Takes no new requests, waits for those in progress, and closes as
    /// [`Connection::shutdown`] does. A response is in progress until its body is read or dropped.
    pub async fn shutdown(&self) -> Result<(), Error> {
        Ok(self.connection.shutdown(AppCode::default(), b"").await?)
    }
}

async fn exchange<B>(link: Arc<Link>, request: Request<B>) -> Result<Response<Body>, Error>
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    let (mut head, body) = request.into_parts();
    let is_empty = body.is_end_stream();
    let expects_content = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    if head.method != Method::CONNECT {
        let len = body.size_hint().exact();
        fields::announce_length(
            &mut head.headers,
            len.filter(|&len| len > 0 || expects_content),
        );
    }
    let id = open(&link, &head, is_empty).await?;
    let mut incoming = Incoming::new(Arc::clone(&link), id);
    let mut outgoing = Outgoing::new(Arc::clone(&link), id, ErrorCode::REQUEST_CANCELLED);
    if !is_empty {
        link.runtime().spawn(async move {
            if let Err(Cut::Failed(error)) = outgoing.send_body(body).await {
                outgoing.failure = Some(error);
            }
            drop(outgoing);
        });
    }
    let response = fields::response(&incoming.head().await?).map_err(Error::of_fields)?;
    if fields::lacks_content(&head.method, response.status()) {
        incoming.remaining = Some(0);
    } else if fields::is_tunnel(&head.method, response.status()) {
        incoming.remaining = None;
    }
    Ok(response.map(|()| Body::from_peer(incoming)))
}

async fn open(link: &Link, head: &request::Parts, fin: bool) -> Result<StreamId, Error> {
    let path = fields::path_of(&head.uri);
    let section = fields::of_request(head, &path);
    let attempt = |parts: &mut Parts<'_>| {
        let session = Session::of(parts.entry);
        match session.h3.send_request(parts.quic, &section, fin) {
            Ok(id) => {
                session.begin(
                    id,
                    if fin {
                        Sending::Finished
                    } else {
                        Sending::Open
                    },
                );
                Ok(Some(id))
            }
            // The close is reported with its reason by the caller.
            Err(revquic_h3::Error::Blocked | revquic_h3::Error::ConnectionClosed) => Ok(None),
            Err(revquic_h3::Error::GoingAway) => Err(Error::GoingAway),
            Err(error) => Err(Error::Unsendable(error)),
        }
    };
    link.retry(Topic::Opening(StreamKind::Bidi), attempt).await
}

impl<B> tower_service::Service<Request<B>> for Client
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ResponseFuture;

    /// Fails once the connection has ended. Requests wait for a stream in their own futures.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let closed = self
            .connection
            .link
            .look(|quic, entry, _| entry.error(quic));
        Poll::Ready(closed.map_or(Ok(()), |error| Err(error.into())))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        self.send(request)
    }
}

/// The future of [`Client::send`].
#[must_use = "the request is sent only when this is awaited"]
pub struct ResponseFuture(Pin<Box<dyn Future<Output = Result<Response<Body>, Error>> + Send>>);

impl Future for ResponseFuture {
    type Output = Result<Response<Body>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
