//! `hq-interop`: a stream carries "GET /path\r\n" one way and the bare file the other.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::time::Instant;

use revquic::{
    AppCode, AppRecvBufMap, Bytes, Connection, Event, OpenError, ReadError, Shutdown, StreamId,
    StreamKind,
};
use url::Url;

use crate::Result;
use crate::http::{Http, Step};

const MAX_REQUEST_LEN: usize = 4096;
const REFUSED: AppCode = AppCode::new(1);

#[derive(Default)]
pub struct Hq {
    /// The rest of each request that flow control cut short.
    unsent: HashMap<StreamId, Bytes>,
    ended: Vec<StreamId>,
}

impl Hq {
    fn send_request(&mut self, quic: &mut Connection, id: StreamId, mut rest: Bytes) -> Result {
        if !quic.stream_send_shared(id, &mut rest, true)?.fin {
            self.unsent.insert(id, rest);
        }
        Ok(())
    }
}

/// Leaves the request in its stream until it is whole.
fn read_request(
    quic: &mut Connection,
    id: StreamId,
    bufs: &mut AppRecvBufMap,
) -> Result<Option<Step>> {
    let peek = match quic.stream_peek(id, bufs) {
        Err(ReadError::UnknownStream) => return Ok(None),
        peek => peek?,
    };
    if peek.data.len() > MAX_REQUEST_LEN {
        return Err(format!("the request is longer than {MAX_REQUEST_LEN} bytes").into());
    }
    if !peek.fin {
        return Ok(None);
    }
    let path = peek
        .data
        .trim_ascii_end()
        .strip_prefix(b"GET ")
        .ok_or("not a GET")?
        .to_vec();
    quic.stream_consumed(id, peek.data.len(), bufs)?;
    Ok(Some(Step::Request(id, path)))
}

impl Http for Hq {
    fn step(
        &mut self,
        quic: &mut Connection,
        bufs: &mut AppRecvBufMap,
        _: Instant,
    ) -> Option<Step> {
        if let Some(id) = self.ended.pop() {
            return Some(Step::End(id));
        }
        loop {
            let (id, step) = match quic.poll_event()? {
                Event::Readable(id) if quic.is_server() => (id, read_request(quic, id, bufs)),
                Event::Readable(id) => return Some(Step::Body(id)),
                Event::Writable(id) => match self.unsent.remove(&id) {
                    Some(rest) => (id, self.send_request(quic, id, rest).map(|()| None)),
                    None => return Some(Step::Writable(id)),
                },
                Event::Stopped(id, _) if quic.is_server() => {
                    (id, Err("stopped by the client".into()))
                }
                event => {
                    if matches!(event, Event::EarlyDataRejected) {
                        self.unsent.clear();
                    }
                    return Some(Step::Transport(event));
                }
            };
            if let Some(step) = step.transpose() {
                return Some(step.unwrap_or_else(|error| Step::Failed(id, error.to_string())));
            }
        }
    }

    fn get(&mut self, quic: &mut Connection, url: &Url) -> Result<Option<StreamId>> {
        let id = match quic.stream_open(StreamKind::Bidi) {
            Err(OpenError::NotReady | OpenError::Blocked) => return Ok(None),
            opened => opened?,
        };
        self.send_request(quic, id, format!("GET {}\r\n", url.path()).into())?;
        Ok(Some(id))
    }

    fn save(
        &mut self,
        quic: &mut Connection,
        id: StreamId,
        bufs: &mut AppRecvBufMap,
        file: &mut File,
    ) -> Result {
        let peek = quic.stream_peek(id, bufs)?;
        file.write_all(peek.data)?;
        if peek.fin {
            self.ended.push(id);
        }
        Ok(quic.stream_consumed(id, peek.data.len(), bufs)?)
    }

    fn start_response(&mut self, _: &mut Connection, _: StreamId) -> Result {
        Ok(())
    }

    fn capacity(&mut self, quic: &mut Connection, id: StreamId) -> Result<usize> {
        Ok(quic.stream_capacity(id)?)
    }

    fn write(&mut self, quic: &mut Connection, id: StreamId, mut data: Bytes, fin: bool) -> Result {
        let written = quic.stream_send_shared(id, &mut data, fin)?;
        assert!(
            data.is_empty() && written.fin == fin,
            "a write within the capacity is whole"
        );
        Ok(())
    }

    fn abandon(&mut self, quic: &mut Connection, id: StreamId) {
        for side in [Shutdown::Read, Shutdown::Write] {
            // That side may be over already.
            let _ = quic.stream_shutdown(id, side, REFUSED);
        }
    }

    fn finish(&mut self, quic: &mut Connection, now: Instant) {
        quic.close(AppCode::default(), b"", now);
    }
}
