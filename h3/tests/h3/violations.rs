//! A peer that breaks the framing or QPACK has its connection closed with the exact code.

use revquic::{AppCode, Shutdown, StreamId, StreamKind};
use revquic_h3::{Config, ErrorCode, Event};
use revquic_sim::Role::{Client, Server};
use revquic_sim::{Role, each_version};

use crate::duo::*;

const PRIORITY_UPDATE: u64 = 0xf0700;

/// Lets `act` play the peer of each of `victims`.
#[track_caller]
fn expect(victims: &[Role], code: Option<ErrorCode>, act: impl Fn(&mut Duo, Role)) {
    each_version(|version| {
        for &victim in victims {
            let builder = builder(version).both(|config| config.datagrams(8));
            let mut duo = Duo::only(victim, builder, Config::default().qpack_blocked_streams(1));
            act(&mut duo, victim.peer());
            assert_eq!(duo.closed_by(victim), code, "{victim:?}");
            assert_eq!(duo.at(victim).0.error().map(|error| error.code), code);
            let last = duo.end(victim).events.pop();
            assert_eq!(
                matches!(last, Some(Event::Transport(revquic::Event::Closed(_)))),
                code.is_some()
            );
        }
    });
}

#[track_caller]
fn on_uni(victims: &[Role], code: ErrorCode, bytes: &[u8]) {
    println!("unidirectional stream: {bytes:x?}");
    expect(victims, Some(code), |duo, peer| {
        duo.open_raw(peer, StreamKind::Uni, bytes, false);
    });
}

#[track_caller]
fn after_settings(victims: &[Role], code: ErrorCode, frames: &[u8]) {
    on_uni(victims, code, &[b"\0\x04\0", frames].concat());
}

/// Sends `frames` as the peer's message, after valid headers if `after_head`.
#[track_caller]
fn in_message(victims: &[Role], code: ErrorCode, after_head: bool, frames: &[u8]) {
    println!("message: {frames:x?}");
    expect(victims, Some(code), |duo, peer| {
        let (stream, head) = match peer {
            Client => (duo.open_raw(Client, StreamKind::Bidi, b"", false), POST),
            Server => (duo.request(GET, true), OK),
        };
        let head = if after_head {
            headers(head)
        } else {
            Vec::new()
        };
        duo.write_raw(peer, stream, &[&head, frames].concat(), true);
    });
}

#[test]
fn settings_come_first_once_and_well_formed() {
    for first in [frame(7, &[0]), frame(0x21, b""), data(b"")] {
        on_uni(
            &Role::BOTH,
            ErrorCode::MISSING_SETTINGS,
            &[&[0], &first[..]].concat(),
        );
    }
    after_settings(&Role::BOTH, ErrorCode::FRAME_UNEXPECTED, &frame(4, b""));
    let settings = |payload: &[u8]| [vec![0], frame(4, payload)].concat();
    for payload in [
        &[0, 0][..],
        &[2, 0],
        &[5, 0],
        &[6, 1, 6, 1],
        &[0x21, 1, 0x21, 2],
        &[8, 2],
        &[0x33, 2],
    ] {
        on_uni(&Role::BOTH, ErrorCode::SETTINGS_ERROR, &settings(payload));
    }
    on_uni(&Role::BOTH, ErrorCode::FRAME_ERROR, &settings(&[6]));
    on_uni(
        &Role::BOTH,
        ErrorCode::EXCESSIVE_LOAD,
        &[vec![0, 4], varint(4097)].concat(),
    );
}

#[test]
fn frames_keep_to_their_streams_and_roles() {
    for kind in [0, 1, 2, 5, 6, 8, 9] {
        after_settings(&Role::BOTH, ErrorCode::FRAME_UNEXPECTED, &frame(kind, &[0]));
    }
    for kind in [0x0d, PRIORITY_UPDATE, PRIORITY_UPDATE + 1] {
        after_settings(&[Client], ErrorCode::FRAME_UNEXPECTED, &frame(kind, &[0]));
    }
    for kind in [
        2,
        3,
        4,
        6,
        7,
        8,
        9,
        0x0d,
        PRIORITY_UPDATE,
        PRIORITY_UPDATE + 1,
    ] {
        in_message(
            &Role::BOTH,
            ErrorCode::FRAME_UNEXPECTED,
            true,
            &frame(kind, &[0]),
        );
    }
}

#[test]
fn a_message_keeps_its_frames_in_order() {
    let unexpected = ErrorCode::FRAME_UNEXPECTED;
    in_message(&Role::BOTH, unexpected, false, &data(b"x"));
    in_message(
        &Role::BOTH,
        unexpected,
        true,
        &[headers(&[]), data(b"x")].concat(),
    );
    in_message(
        &Role::BOTH,
        unexpected,
        true,
        &[headers(&[]), headers(&[])].concat(),
    );
    in_message(
        &[Client],
        unexpected,
        false,
        &[headers(&[(":status", "103")]), data(b"x")].concat(),
    );
    let connect = headers(&[(":method", "CONNECT"), (":authority", "localhost:1")]);
    in_message(
        &[Server],
        unexpected,
        false,
        &[connect, headers(&[])].concat(),
    );
}

#[test]
fn frames_have_their_exact_length() {
    for cut in [
        &b"\0"[..],
        b"\0\x40",
        b"\0\x02",
        b"\0\x02a",
        b"\x01\x05\0\0",
        b"\x21\x02a",
        b"\0\x01a\0\x02a",
    ] {
        in_message(&Role::BOTH, ErrorCode::FRAME_ERROR, true, cut);
    }
    for payload in [&b""[..], b"\0\0", b"\x40", &[0; 9]] {
        after_settings(&Role::BOTH, ErrorCode::FRAME_ERROR, &frame(7, payload));
    }
    after_settings(
        &[Server],
        ErrorCode::FRAME_ERROR,
        &frame(PRIORITY_UPDATE, b""),
    );
}

#[test]
fn push_is_refused() {
    on_uni(&[Client], ErrorCode::ID_ERROR, b"\x01\0");
    on_uni(&[Server], ErrorCode::STREAM_CREATION_ERROR, b"\x01\0");
    in_message(&[Client], ErrorCode::ID_ERROR, false, &frame(5, b"\0\0\0"));
    in_message(
        &[Server],
        ErrorCode::FRAME_UNEXPECTED,
        false,
        &frame(5, b"\0\0\0"),
    );
    after_settings(&Role::BOTH, ErrorCode::ID_ERROR, &frame(3, &[0]));
    after_settings(
        &[Server],
        ErrorCode::ID_ERROR,
        &[frame(0x0d, &[5]), frame(0x0d, &[4])].concat(),
    );
    after_settings(
        &[Server],
        ErrorCode::ID_ERROR,
        &frame(PRIORITY_UPDATE + 1, &[0]),
    );
}

#[test]
fn ids_in_control_frames_are_checked() {
    after_settings(&[Client], ErrorCode::ID_ERROR, &frame(7, &[2]));
    after_settings(
        &Role::BOTH,
        ErrorCode::ID_ERROR,
        &[frame(7, &[4]), frame(7, &[8])].concat(),
    );
    for id in [1, 2, 4000] {
        after_settings(
            &[Server],
            ErrorCode::ID_ERROR,
            &frame(PRIORITY_UPDATE, &varint(id)),
        );
    }
    after_settings(
        &[Server],
        ErrorCode::GENERAL_PROTOCOL_ERROR,
        &frame(PRIORITY_UPDATE, b"\x04u=="),
    );
}

#[test]
fn critical_streams_are_single_and_stay_open() {
    let closed = Some(ErrorCode::CLOSED_CRITICAL_STREAM);
    for start in [&b"\0\x04\0"[..], b"\x02", b"\x03"] {
        expect(
            &Role::BOTH,
            Some(ErrorCode::STREAM_CREATION_ERROR),
            |duo, peer| {
                duo.open_raw(peer, StreamKind::Uni, start, false);
                duo.open_raw(peer, StreamKind::Uni, start, false);
            },
        );
        expect(&Role::BOTH, closed, |duo, peer| {
            duo.open_raw(peer, StreamKind::Uni, start, true);
        });
        expect(&Role::BOTH, closed, |duo, peer| {
            let stream = duo.open_raw(peer, StreamKind::Uni, start, false);
            duo.settle();
            duo.pair
                .side(peer)
                .stream_shutdown(stream, Shutdown::Write, AppCode::new(0))
                .unwrap();
        });
    }
    for nth in 0..3 {
        expect(&Role::BOTH, closed, |duo, peer| {
            let stream = StreamId::new(nth * 4 + if peer == Client { 3 } else { 2 }).unwrap();
            duo.pair
                .side(peer)
                .stream_shutdown(stream, Shutdown::Read, AppCode::new(0))
                .unwrap();
        });
    }
    expect(
        &[Client],
        Some(ErrorCode::STREAM_CREATION_ERROR),
        |duo, peer| {
            duo.open_raw(peer, StreamKind::Bidi, b"x", false);
        },
    );
}

#[test]
fn unknown_streams_frames_and_settings_are_ignored() {
    expect(&Role::BOTH, None, |duo, peer| {
        let control = [
            vec![0],
            frame(4, &[0x21, 7]),
            frame(0x21, &[9; 5000]),
            frame(7, &[0]),
        ]
        .concat();
        duo.open_raw(peer, StreamKind::Uni, &control, false);
        let unknown = duo.open_raw(peer, StreamKind::Uni, b"\x21 and more", false);
        duo.open_raw(peer, StreamKind::Uni, b"", true);
        duo.open_raw(peer, StreamKind::Uni, b"\x40", true);
        let reset = duo.open_raw(peer, StreamKind::Uni, b"\x40", false);
        duo.settle();
        duo.pair
            .side(peer)
            .stream_shutdown(reset, Shutdown::Write, AppCode::new(0))
            .unwrap();
        duo.settle();
        let stop = revquic::Event::Stopped(unknown, ErrorCode::STREAM_CREATION_ERROR.into());
        assert!(duo.pair.side(peer).events().contains(&stop));
        assert!(duo.saw(peer.peer(), |event| matches!(event, Event::GoAway)));
        assert_eq!(
            duo.pair.side(peer.peer()).stream_count(),
            4,
            "only critical streams remain"
        );
    });
}

#[test]
fn qpack_errors_have_their_own_codes() {
    let failed = ErrorCode::QPACK_DECOMPRESSION_FAILED;
    in_message(&Role::BOTH, failed, false, &frame(1, b"\0\0\xff\x24"));
    in_message(&Role::BOTH, failed, false, &frame(1, b""));
    expect(&[Server], Some(failed), |duo, peer| {
        for _ in 0..2 {
            assert_eq!(duo.closed_by(Server), None);
            duo.open_raw(peer, StreamKind::Bidi, &frame(1, b"\x02\0\x80"), true);
        }
    });
    for instruction in [
        &b"\x02\x3f\xe2\x1f"[..],
        b"\x02\x3f\x45\xff\x24\0",
        b"\x02\0",
    ] {
        on_uni(
            &Role::BOTH,
            ErrorCode::QPACK_ENCODER_STREAM_ERROR,
            instruction,
        );
    }
    for instruction in [b"\x03\0", b"\x03\x01", b"\x03\x84"] {
        on_uni(
            &Role::BOTH,
            ErrorCode::QPACK_DECODER_STREAM_ERROR,
            instruction,
        );
    }
}

#[test]
fn a_blocked_stream_that_is_reset_frees_its_place() {
    expect(&[Server], None, |duo, peer| {
        for _ in 0..3 {
            let stream = duo.open_raw(peer, StreamKind::Bidi, &frame(1, b"\x02\0\x80"), false);
            duo.settle();
            duo.pair
                .client()
                .stream_shutdown(stream, Shutdown::Write, AppCode::new(0))
                .unwrap();
            duo.settle();
            let (feedback, _) = duo.pair.client().read(StreamId::new(7).unwrap()).unwrap();
            assert_eq!(feedback.last(), Some(&(0x40 | stream.get() as u8)));
        }
    });
}

#[test]
fn a_datagram_must_name_a_stream() {
    for datagram in [Vec::new(), vec![0x40], varint(1 << 60)] {
        expect(&Role::BOTH, Some(ErrorCode::DATAGRAM_ERROR), |duo, peer| {
            duo.pair
                .side(peer)
                .dgram_send(datagram.clone().into())
                .unwrap();
        });
    }
}

#[test]
fn a_datagram_may_name_an_unopened_stream_only_within_the_limit() {
    for (quarter, code) in [(99, None), (101, Some(ErrorCode::ID_ERROR))] {
        expect(&Role::BOTH, code, |duo, peer| {
            let datagram = varint(quarter).into();
            duo.pair.side(peer).dgram_send(datagram).unwrap();
        });
    }
}

#[test]
fn a_peer_that_never_reads_our_feedback_is_cut_off() {
    each_version(|version| {
        let builder = builder(version)
            .client(|config| config.stream_window(2000, 2000))
            .server(|config| config.max_streams(StreamKind::Bidi, 2000));
        let mut duo = Duo::only(Server, builder, Config::default());
        duo.run_until(|duo| {
            let mut client = duo.pair.client();
            for event in client.events() {
                if let revquic::Event::Readable(stream) = event
                    && stream.kind() == StreamKind::Bidi
                {
                    let _reset = client.read(stream);
                }
            }
            while let Ok(stream) = client.stream_open(StreamKind::Bidi) {
                client
                    .stream_shutdown(stream, Shutdown::Write, AppCode::new(0))
                    .unwrap();
            }
            client.close_reason().is_some()
        });
        assert_eq!(duo.closed_by(Server), Some(ErrorCode::EXCESSIVE_LOAD));
    });
}

#[test]
fn a_cut_frame_is_noticed_though_a_body_read_meets_the_end_first() {
    for rest in [&b""[..], b"b"] {
        expect(&[Client], Some(ErrorCode::FRAME_ERROR), |duo, peer| {
            let stream = duo.request(GET, true);
            duo.write_raw(
                peer,
                stream,
                &[&headers(OK)[..], b"\0\x03a"].concat(),
                false,
            );
            duo.settle();
            duo.write_raw(peer, stream, rest, true);
            duo.pair.run_for(revquic_sim::ms(500));
            let (h3, side) = duo.at(Client);
            assert_eq!(
                h3.recv_body(side.conn, stream, &mut [0; 9], side.bufs),
                Ok(rest.len())
            );
        });
    }
}
