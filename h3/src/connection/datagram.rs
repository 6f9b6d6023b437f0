//! HTTP datagrams (RFC 9297): a QUIC datagram that begins with its request's stream ID over 4.

use revquic::StreamId;

use super::Connection;
use crate::error::{ConnectionError, Error, ErrorCode};
use crate::event::Event;
use crate::frame::{read_varint, write_varint};

impl Connection {
    /// Sends an unreliable datagram that belongs to a request whose outgoing message has not
    /// ended, typically an extended CONNECT.
    ///
    /// Both transports must have datagrams on, and the peer's settings must have arrived.
    pub fn send_datagram(
        &mut self,
        quic: &mut revquic::Connection,
        stream: StreamId,
        payload: &[u8],
    ) -> Result<(), Error> {
        if !self.has_datagrams(quic) {
            return Err(Error::NotNegotiated);
        }
        if !self.outgoing(stream)?.is_open() {
            return Err(Error::OutOfOrder);
        }
        let quarter = stream.get() / 4;
        let mut datagram = Vec::with_capacity(octets::varint_len(quarter) + payload.len());
        write_varint(&mut datagram, quarter);
        datagram.extend_from_slice(payload);
        quic.dgram_send(datagram.into()).map_err(Error::Datagram)
    }

    /// The longest payload that [`send_datagram`](Self::send_datagram) takes now, or `None` if
    /// datagrams are not negotiated. It follows the path's MTU.
    pub fn max_datagram_len(&self, quic: &revquic::Connection, stream: StreamId) -> Option<usize> {
        let len = quic
            .dgram_max_writable_len()
            .filter(|_| self.has_datagrams(quic))?;
        len.checked_sub(octets::varint_len(stream.get() / 4))
    }

    fn has_datagrams(&self, quic: &revquic::Connection) -> bool {
        quic.dgram_enabled()
            && self
                .peer_settings
                .is_some_and(|settings| settings.datagrams)
    }

    pub(super) fn read_datagram(
        &mut self,
        quic: &mut revquic::Connection,
    ) -> Result<(), ConnectionError> {
        let Some(datagram) = quic.dgram_recv() else {
            self.datagrams_waiting = false;
            return Ok(());
        };
        let mut payload = &datagram[..];
        let stream = read_varint(&mut payload)
            .and_then(|quarter| StreamId::new(quarter * 4))
            .ok_or(ErrorCode::DATAGRAM_ERROR.because("a datagram names no request stream"))?;
        if !quic.stream_within_limit(stream) {
            return Err(ErrorCode::ID_ERROR.because("a datagram names a stream past the limit"));
        }
        // One that is ahead of its request, or behind the end of it, counts as lost.
        if let Some(request) = self.requests.get(&stream)
            && !request.read_done
            && (request.incoming.has_head() || !quic.is_server())
        {
            let payload = datagram.slice(datagram.len() - payload.len()..);
            self.events.push_back(Event::Datagram { stream, payload });
        }
        Ok(())
    }
}
