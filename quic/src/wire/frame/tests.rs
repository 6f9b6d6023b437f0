use super::*;
use crate::base::rng::Rng;
use crate::wire::hex;
use crate::wire::order::{Forward, Reverse};

fn decode<O: Order>(bytes: &[u8]) -> Frame<'_> {
    let mut reader = Reader::<O>::new(bytes);
    let frame = Frame::decode(&mut reader).unwrap();
    assert!(reader.is_empty(), "{frame:?} left bytes over");
    frame
}

fn encode<O: Order>(frame: &Frame<'_>) -> Vec<u8> {
    let mut buf = [0; 256];
    let mut writer = Writer::<O>::new(&mut buf);
    assert!(frame.encode(&mut writer));
    let len = writer.written();
    if O::REVERSED {
        &buf[256 - len..]
    } else {
        &buf[..len]
    }
    .to_vec()
}

fn hello(offset: u64, fin: bool) -> Frame<'static> {
    Frame::Stream(
        StreamHead {
            id: StreamId(4),
            offset,
            len: 5,
            fin,
        },
        b"hello",
    )
}

#[test]
fn fixed_vectors_in_both_directions() {
    let (id, code) = (StreamId(4), AppCode(0x10c));
    let new_id = NewConnectionId {
        sequence: 2,
        retire_prior_to: 1,
        id: ConnectionId::new(&hex("c1c2c3c4")).unwrap(),
        reset_token: std::array::from_fn(|i| i as u8),
    };
    let close = Frame::TransportClose {
        code: TransportCode(0x0a),
        frame_type: 8,
        reason: b"bad",
    };
    for (frame, reversed, forward) in [
        (
            Frame::ResetStream {
                id,
                code,
                final_size: 1000,
            },
            "0fa1 0431 10 10",
            "04 04 410c 43e8",
        ),
        (Frame::StopSending { id, code }, "0431 10 14", "05 04 410c"),
        (Frame::NewToken(&[0xaa, 0xbb]), "aabb 08 1c", "07 02 aabb"),
        (Frame::MaxData(1 << 20), "00400002 40", "10 80100000"),
        (
            Frame::MaxStreamData { id, limit: 65536 },
            "00040002 10 44",
            "11 04 80010000",
        ),
        (
            Frame::MaxStreams {
                kind: StreamKind::Bidi,
                limit: 100,
            },
            "0191 48",
            "12 4064",
        ),
        (
            Frame::NewConnectionId(new_id),
            "000102030405060708090a0b0c0d0e0f c1c2c3c4 04 04 08 60",
            "18 02 01 04 c1c2c3c4 000102030405060708090a0b0c0d0e0f",
        ),
        (
            Frame::PathChallenge([1, 2, 3, 4, 5, 6, 7, 8]),
            "0102030405060708 68",
            "1a 0102030405060708",
        ),
        (close, "626164 0c 20 28 70", "1c 0a 08 03 626164"),
        (
            Frame::ApplicationClose {
                code: AppCode(0x100),
                reason: b"",
            },
            "00 0401 74",
            "1d 4100 00",
        ),
    ] {
        assert_eq!(decode::<Reverse>(&hex(reversed)), frame);
        assert_eq!(encode::<Reverse>(&frame), hex(reversed));
        assert_eq!(decode::<Forward>(&hex(forward)), frame);
        assert_eq!(encode::<Forward>(&frame), hex(forward));
    }
}

#[test]
fn reversed_vectors_with_wide_or_missing_lengths() {
    for (frame, text) in [
        (
            Frame::Crypto {
                offset: 0,
                data: b"abc",
            },
            "616263 000d 00 18",
        ),
        (hello(70000, true), "68656c6c6f 0015 000445c2 10 3c"),
        (hello(0, false), "68656c6c6f 10 20"),
        (Frame::Datagram(b"hi"), "6869 0009 c4"),
        (Frame::Datagram(b"hi"), "6869 c0"),
    ] {
        assert_eq!(decode::<Reverse>(&hex(text)), frame);
        assert_eq!(decode::<Reverse>(&encode::<Reverse>(&frame)), frame);
    }
}

#[test]
fn reversed_ack_vectors() {
    let counts = EcnCounts {
        ect0: 10,
        ect1: 0,
        ce: 1,
    };
    for (text, ecn) in [
        ("10 18 08 04 64 0191 08", None),
        ("04 00 28 10 18 08 04 64 0191 0c", Some(counts)),
    ] {
        let bytes = hex(text);
        let frame @ Frame::Ack(ack) = decode::<Reverse>(&bytes) else {
            panic!("not an ACK")
        };
        assert_eq!(ack.ranges().collect::<Vec<_>>(), [98..101, 86..91]);
        assert_eq!((ack.delay, ack.ecn), (25, ecn));
        assert_eq!(encode::<Reverse>(&frame), bytes);
    }
}

#[test]
fn an_ack_drops_its_oldest_ranges_to_fit() {
    let ranges = (0..40).rev().map(|i| i * 10..i * 10 + 3);
    let mut buf = [0; 20];
    let mut writer = Writer::<Forward>::new(&mut buf);
    encode_ack(&mut writer, ranges.clone(), 0, None).unwrap();
    let len = writer.written();
    let Frame::Ack(ack) = decode::<Forward>(&buf[..len]) else {
        panic!("not an ACK")
    };
    assert!(ack.ranges().eq(ranges.take(7)));
}

#[test]
fn whatever_decodes_survives_the_other_direction() {
    let (mut rng, mut decoded) = (Rng::new(1), 0);
    for _ in 0..50_000 {
        let mut bytes: Vec<u8> = (0..40)
            .map(|_| (rng.next() as u8) >> rng.below(7))
            .collect();
        bytes[0] = rng.below(0x32) as u8;
        let Ok(frame) = Frame::decode(&mut Reader::<Forward>::new(&bytes)) else {
            continue;
        };
        let reversed = encode::<Reverse>(&frame);
        assert_eq!(
            encode::<Forward>(&decode::<Reverse>(&reversed)),
            encode::<Forward>(&frame)
        );
        decoded += 1;
    }
    assert!(decoded > 10_000);
}
