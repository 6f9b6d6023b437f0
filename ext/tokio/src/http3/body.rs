//! The body of a request or of a response.

use std::future::poll_fn;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Error;
use super::incoming::Incoming;

/// How much of a reader goes into one frame.
const READ_LEN: usize = 64 << 10;

/// A body that was received, or one to send: made [`from`](From) bytes or text,
/// [from a file](Self::from_file) or [from a reader](Self::from_reader). Any other [`http_body::Body`] can be sent too.
///
/// Received data is handed over where it was decrypted, as by
/// [`RecvStream::read_chunk`](crate::RecvStream::read_chunk), and holds back the peer while it goes
/// unread. Dropping a received body asks the peer to stop sending it; the message in the other
/// direction goes on. Every method is cancel-safe.
#[derive(Default)]
pub struct Body {
    /// Data that comes before the source's.
    front: Bytes,
    gathered: Vec<u8>,
    source: Source,
    /// What a file still holds.
    unread: Option<u64>,
    trailers: Option<HeaderMap>,
}

#[derive(Default)]
enum Source {
    #[default]
    Ended,
    Peer(Incoming),
    /// The mutex is never locked. It makes the body `Sync`.
    Reader(Mutex<Pin<Box<dyn AsyncRead + Send>>>, BytesMut),
}

impl Body {
    /// No content.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Streams a file, and announces its length. If that changes meanwhile, the message fails.
    pub async fn from_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        let file = tokio::fs::File::open(path).await.map_err(named)?;
        let metadata = file.metadata().await.map_err(named)?;
        if metadata.is_dir() {
            return Err(named(io::ErrorKind::IsADirectory.into()));
        }
        let mut body = Self::from_reader(file);
        // Pipes and the files in /proc claim to be empty.
        body.unread = Some(metadata.len()).filter(|&len| len > 0 && metadata.is_file());
        Ok(body)
    }

    /// Streams a reader as fast as the peer takes it.
    ///
    /// Its length is unknown, so set `content-length` yourself if you want one.
    pub fn from_reader(reader: impl AsyncRead + Send + 'static) -> Self {
        Self {
            source: Source::Reader(Mutex::new(Box::pin(reader)), BytesMut::new()),
            ..Self::default()
        }
    }

    pub(super) fn from_peer(mut incoming: Incoming) -> Self {
        incoming.cancels_with = None;
        Self {
            source: Source::Peer(incoming),
            ..Self::default()
        }
    }

    /// Waits for the next piece of data. `None` means that the whole body has been read.
    pub async fn read_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        self.ungather();
        poll_fn(|cx| self.poll_data(cx)).await
    }

    /// Reads the rest of the data, or fails as soon as it is longer than `limit` bytes.
    ///
    /// After a failure or a cancellation, the next read gets the bytes that were gathered.
    pub async fn read_to_end(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        while let Some(room) = limit.checked_sub(self.gathered.len()) {
            match poll_fn(|cx| self.poll_data(cx)).await? {
                None => return Ok(mem::take(&mut self.gathered)),
                Some(data) if data.len() <= room => self.gathered.extend_from_slice(&data),
                Some(data) => {
                    self.front = data;
                    break;
                }
            }
        }
        Err(Error::TooLong(limit))
    }

    /// The trailers, once [`read_chunk`](Self::read_chunk) or [`read_to_end`](Self::read_to_end) has reached
    /// the end.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_ref()
    }

    /// Puts what an unfinished `read_to_end` gathered back before the rest.
    fn ungather(&mut self) {
        if !self.gathered.is_empty() {
            self.gathered.extend_from_slice(&self.front);
            self.front = mem::take(&mut self.gathered).into();
        }
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        if !self.front.is_empty() {
            return Poll::Ready(Ok(Some(mem::take(&mut self.front))));
        }
        let frame = match &mut self.source {
            Source::Ended => None,
            Source::Peer(incoming) => ready!(incoming.poll_frame(cx)).transpose()?,
            Source::Reader(reader, buffer) => {
                let reader = reader.get_mut().unwrap_or_else(PoisonError::into_inner);
                if buffer.capacity() < READ_LEN / 4 {
                    buffer.reserve(READ_LEN);
                }
                let read = ready!(std::pin::pin!(reader.read_buf(buffer)).poll(cx));
                let len = read.map_err(Error::of_body)?;
                self.unread = self.unread.map(|unread| unread.saturating_sub(len as u64));
                (len > 0).then(|| Frame::data(buffer.split().freeze()))
            }
        };
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => return Poll::Ready(Ok(Some(data))),
            Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
            None => {}
        }
        self.source = Source::Ended;
        Poll::Ready(Ok(None))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        this.ungather();
        let data = ready!(this.poll_data(cx))?.map(Frame::data);
        Poll::Ready(
            data.or_else(|| this.trailers.take().map(Frame::trailers))
                .map(Ok),
        )
    }

    fn is_end_stream(&self) -> bool {
        let is_drained = match &self.source {
            Source::Ended => true,
            Source::Peer(incoming) => incoming.is_ended,
            Source::Reader(..) => false,
        };
        is_drained && self.front.is_empty() && self.gathered.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.source {
            Source::Peer(incoming) if !incoming.is_ended => incoming.remaining,
            Source::Peer(_) | Source::Ended => Some(0),
            Source::Reader(..) => self.unread,
        };
        let held = (self.front.len() + self.gathered.len()) as u64;
        let total = rest.and_then(|rest| rest.checked_add(held));
        total.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

macro_rules! body_from {
    ($($type:ty),*) => {$(
        impl From<$type> for Body {
            fn from(data: $type) -> Self {
                Self { front: data.into(), ..Self::default() }
            }
        }
    )*};
}

body_from!(Bytes, Vec<u8>, String, &'static [u8], &'static str);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = http_body::Body::size_hint(self).exact();
        f.debug_struct("Body")
            .field("len", &len)
            .finish_non_exhaustive()
    }
}
