//! Built-in frames, between their standard bytes and Core QUIC's structures.

use octets::{Octets, OctetsMut};
use pluginop_common::Bytes;
use pluginop_common::quic::*;

use super::Buffers;
use crate::permission::Permissions;

/// What it takes to read the bytes of a frame.
#[inline]
pub(crate) fn needs(kind: u64) -> Permissions {
    match kind {
        0x08..=0x0f | 0x30 | 0x31 => Permissions::DATA,
        0x06 | 0x07 | 0x18 => Permissions::KEYS,
        _ => Permissions::NONE,
    }
}

struct Reader<'a> {
    octets: Octets<'a>,
    buffers: &'a mut Buffers,
}

impl Reader<'_> {
    fn int(&mut self) -> Option<u64> {
        self.octets.get_varint().ok()
    }

    fn int_if(&mut self, is_present: bool) -> Option<Option<u64>> {
        match is_present {
            true => self.int().map(Some),
            false => Some(None),
        }
    }

    fn bytes(&mut self, len: usize, needs: Permissions) -> Option<Bytes> {
        let bytes = self.octets.get_bytes(len).ok()?;
        Some(self.buffers.readable(bytes.buf(), needs))
    }

    fn rest(&mut self, kind: u64) -> Option<Bytes> {
        self.bytes(self.octets.cap(), needs(kind))
    }

    fn ack(&mut self, has_ecn: bool) -> Option<ACKFrame> {
        let (largest_acknowledged, ack_delay) = (self.int()?, self.int()?);
        let (ack_range_count, first_ack_range) = (self.int()?, self.int()?);
        let mut ahead = self.octets.peek_bytes(self.octets.cap()).ok()?;
        for _ in 0..2 * ack_range_count {
            ahead.get_varint().ok()?;
        }
        let len = ahead.off();
        Some(ACKFrame {
            largest_acknowledged,
            ack_delay,
            ack_range_count,
            first_ack_range,
            ack_ranges: self.bytes(len, Permissions::NONE)?,
            ecn_counts: match has_ecn {
                false => None,
                true => Some(EcnCount {
                    ect0_count: self.int()?,
                    ect1_count: self.int()?,
                    ectce_count: self.int()?,
                }),
            },
        })
    }

    fn new_connection_id(&mut self) -> Option<NewConnectionIdFrame> {
        let (sequence_number, retire_prior_to) = (self.int()?, self.int()?);
        let length = self.octets.get_u8().ok()?;
        Some(NewConnectionIdFrame {
            sequence_number,
            retire_prior_to,
            length,
            connection_id: self.bytes(length.into(), Permissions::NONE)?,
            stateless_reset_token: self.bytes(16, Permissions::KEYS)?,
        })
    }
}

/// `body` is all of one frame after its type. A type that Core QUIC lacks, such as DATAGRAM,
/// becomes an extension frame whose tag is that of its bytes.
pub(crate) fn decode(kind: u64, body: &[u8], buffers: &mut Buffers) -> Option<Frame> {
    let octets = Octets::with_slice(body);
    let mut r = Reader { octets, buffers };
    Some(match kind {
        0x00 => Frame::Padding(PaddingFrame {
            length: 1 + body.len() as u64,
        }),
        0x01 => Frame::Ping(PingFrame),
        0x02 | 0x03 => Frame::ACK(r.ack(kind == 0x03)?),
        0x04 => Frame::ResetStream(ResetStreamFrame {
            stream_id: r.int()?,
            application_protocol_error_code: r.int()?,
            final_size: r.int()?,
        }),
        0x05 => Frame::StopSending(StopSendingFrame {
            stream_id: r.int()?,
            application_protocol_error_code: r.int()?,
        }),
        0x06 => Frame::Crypto(CryptoFrame {
            offset: r.int()?,
            length: r.int()?,
            crypto_data: r.rest(kind)?,
        }),
        0x07 => Frame::NewToken(NewTokenFrame {
            token_length: r.int()?,
            token: r.rest(kind)?,
        }),
        0x08..=0x0f => Frame::Stream(StreamFrame {
            stream_id: r.int()?,
            offset: r.int_if(kind & 4 != 0)?,
            length: r.int_if(kind & 2 != 0)?,
            fin: kind & 1 != 0,
            stream_data: r.rest(kind)?,
        }),
        0x10 => Frame::MaxData(MaxDataFrame {
            maximum_data: r.int()?,
        }),
        0x11 => Frame::MaxStreamData(MaxStreamDataFrame {
            stream_id: r.int()?,
            maximum_stream_data: r.int()?,
        }),
        0x12 | 0x13 => Frame::MaxStreams(MaxStreamsFrame {
            unidirectional: kind == 0x13,
            maximum_streams: r.int()?,
        }),
        0x14 => Frame::DataBlocked(DataBlockedFrame {
            maximum_data: r.int()?,
        }),
        0x15 => Frame::StreamDataBlocked(StreamDataBlockedFrame {
            stream_id: r.int()?,
            maximum_stream_data: r.int()?,
        }),
        0x16 | 0x17 => Frame::StreamsBlocked(StreamsBlockedFrame {
            unidirectional: kind == 0x17,
            maximum_streams: r.int()?,
        }),
        0x18 => Frame::NewConnectionId(r.new_connection_id()?),
        0x19 => Frame::RetireConnectionId(RetireConnectionIdFrame {
            sequence_number: r.int()?,
        }),
        0x1a => Frame::PathChallenge(PathChallengeFrame {
            data: r.octets.get_u64().ok()?,
        }),
        0x1b => Frame::PathResponse(PathResponseFrame {
            data: r.octets.get_u64().ok()?,
        }),
        0x1c | 0x1d => Frame::ConnectionClose(ConnectionCloseFrame {
            error_code: r.int()?,
            frame_type: r.int_if(kind == 0x1c)?,
            reason_phrase_length: r.int()?,
            reason_phrase: r.rest(kind)?,
        }),
        0x1e => Frame::HandshakeDone(HandshakeDoneFrame),
        _ => Frame::Extension(ExtensionFrame {
            frame_type: kind,
            tag: r.rest(kind)?.tag,
        }),
    })
}

/// For a plugin that prepares a built-in frame and leaves the writing to the host. Padding is cut
/// to `room`.
pub(crate) fn encode(frame: &Frame, room: usize) -> Option<Vec<u8>> {
    let challenge = |kind, data: u64| Some([&[kind][..], &data.to_be_bytes()].concat());
    let ints: &[u64] = match *frame {
        Frame::Padding(frame) => return Some(vec![0; frame.length.min(room as u64) as usize]),
        Frame::PathChallenge(frame) => return challenge(0x1a, frame.data),
        Frame::PathResponse(frame) => return challenge(0x1b, frame.data),
        Frame::Ping(_) => &[0x01],
        Frame::MaxData(frame) => &[0x10, frame.maximum_data],
        Frame::MaxStreamData(frame) => &[0x11, frame.stream_id, frame.maximum_stream_data],
        Frame::MaxStreams(f) => &[0x12 + u64::from(f.unidirectional), f.maximum_streams],
        Frame::DataBlocked(frame) => &[0x14, frame.maximum_data],
        Frame::StreamDataBlocked(frame) => &[0x15, frame.stream_id, frame.maximum_stream_data],
        Frame::StreamsBlocked(f) => &[0x16 + u64::from(f.unidirectional), f.maximum_streams],
        _ => return None,
    };
    let mut bytes = [0; 17];
    let mut out = OctetsMut::with_slice(&mut bytes);
    for &int in ints {
        out.put_varint(int.min(octets::MAX_VAR_INT)).ok()?;
    }
    let len = out.off();
    Some(bytes[..len].to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_host_can_write_reads_back() {
        let frames: [&[u8]; 12] = [
            &[0x00, 0, 0],
            &[0x01],
            &[0x10, 0x41, 2],
            &[0x11, 4, 9],
            &[0x12, 7],
            &[0x13, 7],
            &[0x14, 8],
            &[0x15, 4, 9],
            &[0x16, 7],
            &[0x17, 7],
            &[0x1a, 1, 2, 3, 4, 5, 6, 7, 8],
            &[0x1b, 1, 2, 3, 4, 5, 6, 7, 8],
        ];
        for bytes in frames {
            let frame = decode(bytes[0].into(), &bytes[1..], &mut Buffers::default()).unwrap();
            assert_eq!(encode(&frame, 100).unwrap(), bytes);
        }
    }

    #[test]
    fn an_ack_keeps_its_ranges_apart_from_its_counts() {
        let buffers = &mut Buffers::default();
        let body = [20, 3, 2, 1, 0, 0x40, 2, 1, 1, 7, 8, 9];
        let Some(Frame::ACK(ack)) = decode(0x03, &body, buffers) else {
            panic!("not an ACK");
        };
        assert_eq!(buffers.written(ack.ack_ranges), [0, 0x40, 2, 1, 1]);
        assert_eq!(ack.ecn_counts.unwrap().ectce_count, 9);
        assert!((0..body.len()).all(|len| decode(0x03, &body[..len], buffers).is_none()));
    }
}
