//! HTTP/3, for the `http3` case and for peers that speak nothing else.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use revquic::{AppRecvBufMap, Bytes, Connection, StreamId};
use revquic_h3::{Error, ErrorCode, Event, Field};
use url::{Position, Url};

use crate::Result;
use crate::http::{Http, Step};

impl Http for revquic_h3::Connection {
    fn step(
        &mut self,
        quic: &mut Connection,
        bufs: &mut AppRecvBufMap,
        now: Instant,
    ) -> Option<Step> {
        loop {
            return Some(match self.poll(quic, bufs, now)? {
                Event::Request {
                    stream, headers, ..
                } => Step::Request(stream, headers.path().unwrap_or_default().to_vec()),
                Event::Response { stream, headers } if headers.status() != Some(200) => {
                    Step::Failed(
                        stream,
                        format!("status {}", headers.status().unwrap_or_default()),
                    )
                }
                Event::Body(id) => Step::Body(id),
                Event::End(id) => Step::End(id),
                Event::Writable(id) => Step::Writable(id),
                Event::Reset { stream, error } => Step::Failed(stream, error.to_string()),
                Event::Stopped(id, code) if quic.is_server() => Step::Failed(id, code.to_string()),
                Event::Transport(event) => Step::Transport(event),
                _ => continue,
            });
        }
    }

    fn get(&mut self, quic: &mut Connection, url: &Url) -> Result<Option<StreamId>> {
        let fields = [
            Field::new(":method", "GET"),
            Field::new(":scheme", "https"),
            Field::new(
                ":authority",
                &url[Position::BeforeHost..Position::AfterPort],
            ),
            Field::new(":path", url.path()),
        ];
        match self.send_request(quic, &fields, true) {
            Err(Error::Blocked) => Ok(None),
            sent => Ok(Some(sent?)),
        }
    }

    fn save(
        &mut self,
        quic: &mut Connection,
        id: StreamId,
        bufs: &mut AppRecvBufMap,
        file: &mut File,
    ) -> Result {
        while let data @ [_, ..] = self.body_peek(quic, id, bufs)? {
            file.write_all(data)?;
            self.body_consumed(quic, id, data.len(), bufs)?;
        }
        Ok(())
    }

    fn start_response(&mut self, quic: &mut Connection, id: StreamId) -> Result {
        Ok(self.send_response(quic, id, &[Field::new(":status", "200")], false)?)
    }

    fn capacity(&mut self, quic: &mut Connection, id: StreamId) -> Result<usize> {
        Ok(self.body_capacity(quic, id)?)
    }

    fn write(&mut self, quic: &mut Connection, id: StreamId, mut data: Bytes, fin: bool) -> Result {
        let written = self.send_body_shared(quic, id, &mut data, fin)?;
        assert!(
            data.is_empty() && written.fin == fin,
            "a write within the capacity is whole"
        );
        Ok(())
    }

    fn abandon(&mut self, quic: &mut Connection, id: StreamId) {
        self.cancel(quic, id, ErrorCode::REQUEST_CANCELLED);
    }

    fn finish(&mut self, quic: &mut Connection, now: Instant) {
        self.close(quic, now);
    }
}
