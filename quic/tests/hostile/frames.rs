//! Frames and packets that break RFC 9000, each with the error code that it calls for.

use revquic::StreamKind::{Bidi, Uni};
use revquic::{AppCode, Shutdown, TransportCode as Code, Version};
use revquic_sim::Role;
use revquic_sim::script::kind::*;
use revquic_sim::script::{Frame, Level, Packet, Script};

use crate::util::*;

const STREAM_WINDOW: u64 = 1000;
const CONNECTION_WINDOW: u64 = 1500;
const STREAMS: u64 = 3;

/// Sends each frame in a packet of its own. All but the last are legal, and that one gets `code`.
#[track_caller]
fn refuse(code: Code, frames: impl Fn(&mut Script) -> Vec<Frame>) {
    each_subject(|role, version| {
        let mut script = Script::against(role, version)
            .config(windows(STREAM_WINDOW, CONNECTION_WINDOW))
            .config(|c| c.max_streams(Bidi, STREAMS).max_streams(Uni, STREAMS))
            .connect();
        let frames = frames(&mut script);
        println!(
            "{:?}",
            Vec::from_iter(frames.iter().map(|frame| &frame.ints))
        );
        for frame in frames {
            script.assert_open();
            assert!(script.send(&[frame]));
        }
        script.assert_closed(code);
    });
}

fn data(id: u64, range: std::ops::Range<u64>) -> Frame {
    Frame::stream(id, range.start, &vec![7; range.count()])
}

fn reset(id: u64, final_size: u64) -> Frame {
    Frame::new(&[RESET_STREAM, id, 0, final_size])
}

/// The frames that only a stream's sender may send.
fn from_sender(id: u64) -> [Frame; 3] {
    [
        data(id, 0..1),
        reset(id, 0),
        Frame::new(&[STREAM_DATA_BLOCKED, id, 0]),
    ]
}

/// The frames that only its receiver may send.
fn from_receiver(id: u64) -> [Frame; 2] {
    [MAX_STREAM_DATA, STOP_SENDING].map(|kind| Frame::new(&[kind, id, 0]))
}

#[test]
fn one_byte_past_a_streams_window_is_a_flow_control_error() {
    let past: [fn(u64) -> Frame; 4] = [
        |id| data(id, STREAM_WINDOW..STREAM_WINDOW + 1),
        |id| data(id, STREAM_WINDOW + 1..STREAM_WINDOW + 1),
        |id| data(id, MAX_VARINT - 1..MAX_VARINT),
        |id| reset(id, STREAM_WINDOW + 1),
    ];
    for (frame, kind) in past
        .into_iter()
        .flat_map(|frame| [(frame, Bidi), (frame, Uni)])
    {
        refuse(Code::FLOW_CONTROL_ERROR, |script| {
            let id = script.own_stream(kind, 0);
            vec![data(id, 0..STREAM_WINDOW), frame(id)]
        });
    }
}

#[test]
fn one_byte_past_the_connections_window_is_a_flow_control_error() {
    let ways: [fn(u64, u64) -> Frame; 2] = [|id, end| data(id, end - 1..end), reset];
    for reach in ways {
        refuse(Code::FLOW_CONTROL_ERROR, |script| {
            let ends = [STREAM_WINDOW, CONNECTION_WINDOW - STREAM_WINDOW, 1];
            let ids = (0..).map(|index| script.own_stream(Uni, index));
            ids.zip(ends).map(|(id, end)| reach(id, end)).collect()
        });
    }
}

#[test]
fn a_stream_that_nobody_reads_still_has_its_window() {
    refuse(Code::FLOW_CONTROL_ERROR, |script| {
        let id = script.own_stream(Uni, 0);
        script.send(&[data(id, 0..10)]);
        script
            .conn()
            .stream_shutdown(stream_id(id), Shutdown::Read, AppCode::new(1))
            .unwrap();
        vec![
            data(id, 10..STREAM_WINDOW),
            data(id, STREAM_WINDOW..STREAM_WINDOW + 1),
        ]
    });
}

#[test]
fn any_frame_for_a_stream_past_the_limit_is_a_stream_limit_error() {
    for index in [STREAMS, 1 << 59] {
        for (kind, choices) in [(Uni, 3), (Bidi, 5)] {
            for choice in 0..choices {
                refuse(Code::STREAM_LIMIT_ERROR, |script| {
                    let frame = |index| {
                        let id = script.own_stream(kind, index);
                        [&from_sender(id)[..], &from_receiver(id)]
                            .concat()
                            .remove(choice)
                    };
                    vec![frame(STREAMS - 1), frame(index)]
                });
            }
        }
    }
}

#[test]
fn a_final_size_cannot_change_or_be_passed() {
    let cases: [fn(u64) -> [Frame; 2]; 9] = [
        |id| [data(id, 5..10).fin(), data(id, 10..11)],
        |id| [data(id, 0..10).fin(), data(id, 0..11).fin()],
        |id| [data(id, 5..10).fin(), data(id, 5..9).fin()],
        |id| [data(id, 5..10).fin(), reset(id, 11)],
        |id| [data(id, 0..10).fin(), reset(id, 9)],
        |id| [data(id, 5..10), data(id, 0..9).fin()],
        |id| [data(id, 0..10), reset(id, 9)],
        |id| [reset(id, 10), reset(id, 11)],
        |id| [reset(id, 10), data(id, 10..11)],
    ];
    for case in cases {
        refuse(Code::FINAL_SIZE_ERROR, |script| {
            case(script.own_stream(Bidi, 0)).into()
        });
    }
}

#[test]
fn a_frame_against_a_streams_direction_is_a_stream_state_error() {
    for choice in 0..3 {
        refuse(Code::STREAM_STATE_ERROR, |script| {
            let id = script.conn().stream_open(Uni).unwrap().get();
            vec![
                from_receiver(id)[0].clone(),
                from_sender(id)[choice].clone(),
            ]
        });
    }
    for choice in 0..2 {
        refuse(Code::STREAM_STATE_ERROR, |script| {
            let id = script.own_stream(Uni, 0);
            vec![data(id, 0..1), from_receiver(id)[choice].clone()]
        });
    }
}

#[test]
fn a_frame_for_a_stream_that_the_subject_has_not_opened_is_a_stream_state_error() {
    for (kind, choices) in [(Uni, 2), (Bidi, 5)] {
        for choice in 0..choices {
            refuse(Code::STREAM_STATE_ERROR, |script| {
                let opened = script.conn().stream_open(kind).unwrap().get();
                let frame = |id| {
                    [&from_receiver(id)[..], &from_sender(id)]
                        .concat()
                        .remove(choice)
                };
                vec![frame(opened), frame(opened + 4)]
            });
        }
    }
}

#[test]
fn reverso_has_no_stream_zero() {
    for role in Role::BOTH {
        let mut script = Script::against(role, Version::Reverso).connect();
        script.send(&[data(0, 0..1)]);
        script.assert_closed(Code::STREAM_STATE_ERROR);
    }
}

#[test]
fn an_unknown_frame_type_is_an_encoding_error() {
    for kind in [0x20, 0x2f, 0x32, 0xae, 0x3fff, MAX_VARINT] {
        refuse(Code::FRAME_ENCODING_ERROR, |_| vec![Frame::new(&[kind])]);
    }
}

#[test]
fn a_frame_type_in_a_longer_form_is_a_violation() {
    refuse(Code::PROTOCOL_VIOLATION, |script| {
        let is_reversed = script.voice.version == Version::Reverso;
        vec![Frame::default().bytes(if is_reversed {
            &[0x00, 0x05]
        } else {
            &[0x40, 0x01]
        })]
    });
}

/// One well-formed frame of each type.
fn samples() -> Vec<Frame> {
    let plain: [&[u64]; 16] = [
        &[PING],
        &[ACK, 0, 0, 0, 0],
        &[ACK_ECN, 0, 0, 0, 0, 0, 0, 0],
        &[RESET_STREAM, 4, 0, 0],
        &[STOP_SENDING, 4, 0],
        &[MAX_DATA, 1],
        &[MAX_STREAM_DATA, 4, 1],
        &[MAX_STREAMS_BIDI, 1],
        &[MAX_STREAMS_UNI, 1],
        &[DATA_BLOCKED, 1],
        &[STREAM_DATA_BLOCKED, 4, 1],
        &[STREAMS_BLOCKED_BIDI, 1],
        &[STREAMS_BLOCKED_UNI, 1],
        &[RETIRE_CONNECTION_ID, 1],
        &[HANDSHAKE_DONE],
        &[ACK_FREQUENCY, 0, 1, 1000, 1],
    ];
    let with_strings = [
        Frame::crypto(0, b"x"),
        Frame::new(&[NEW_TOKEN]).sized(b"x"),
        Frame::stream(4, 0, b"x"),
        Frame::new_id(1, 0, &[1; 8], [1; 16]),
        Frame::new(&[PATH_CHALLENGE]).bytes(&[1; 8]),
        Frame::new(&[PATH_RESPONSE]).bytes(&[1; 8]),
        Frame::new(&[TRANSPORT_CLOSE, 0, 0]).sized(b"x"),
        Frame::new(&[APPLICATION_CLOSE, 0]).sized(b"x"),
        Frame::new(&[IMMEDIATE_ACK]),
        Frame::new(&[SIZED_DATAGRAM]).sized(b"x"),
    ];
    plain
        .into_iter()
        .map(Frame::new)
        .chain(with_strings)
        .collect()
}

#[test]
fn a_frame_that_is_one_byte_short_is_an_encoding_error() {
    for mut frame in samples() {
        match frame.strings.last_mut() {
            Some(string) => _ = string.pop(),
            None => _ = frame.ints.pop(),
        }
        if !frame.ints.is_empty() {
            refuse(Code::FRAME_ENCODING_ERROR, |_| vec![frame.clone()]);
        }
    }
}

#[test]
fn a_field_out_of_range_is_an_encoding_error() {
    let cases = [
        Frame::stream(4, MAX_VARINT, b"x"),
        Frame::crypto(MAX_VARINT, b"x"),
        Frame::new(&[NEW_TOKEN]).sized(b""),
        // Ranges that reach below zero, and more of them than the packet holds.
        Frame::new(&[ACK, 0, 0, 0, 1]),
        Frame::new(&[ACK, 1, 0, 1, 0, 0, 0]),
        Frame::new(&[ACK, 2, 0, 1, 0, 0, 1]),
        Frame::new(&[ACK, 0, 0, MAX_VARINT, 0]),
        Frame::new_id(1, 2, &[1; 8], [1; 16]),
        Frame::new_id(1, 0, &[], [1; 16]),
        Frame::new_id(1, 0, &[1; 21], [1; 16]),
    ];
    for frame in cases {
        refuse(Code::FRAME_ENCODING_ERROR, |_| vec![frame.clone()]);
    }
    for kind in [
        MAX_STREAMS_BIDI,
        MAX_STREAMS_UNI,
        STREAMS_BLOCKED_BIDI,
        STREAMS_BLOCKED_UNI,
    ] {
        let counts = [1 << 60, (1 << 60) + 1];
        refuse(Code::FRAME_ENCODING_ERROR, |_| {
            counts.map(|count| Frame::new(&[kind, count])).into()
        });
    }
}

#[test]
fn a_frame_in_the_wrong_packet_type_is_a_violation() {
    let in_handshake = [PING, ACK, ACK_ECN, CRYPTO, TRANSPORT_CLOSE];
    let not_early = [
        ACK,
        ACK_ECN,
        CRYPTO,
        NEW_TOKEN,
        PATH_RESPONSE,
        RETIRE_CONNECTION_ID,
        HANDSHAKE_DONE,
        IMMEDIATE_ACK,
        ACK_FREQUENCY,
    ];
    for frame in samples() {
        let mut levels =
            Vec::from_iter(not_early.contains(&frame.kind()).then_some(Level::ZeroRtt));
        if !in_handshake.contains(&frame.kind()) {
            levels.extend([Level::Initial, Level::Handshake]);
        }
        for level in levels {
            println!("{frame:?}");
            each_at(level, |mut script| {
                script.send_at(level, std::slice::from_ref(&frame));
                script.assert_closed(Code::PROTOCOL_VIOLATION);
            });
        }
    }
}

#[test]
fn a_frame_that_only_servers_send_is_a_violation_from_a_client() {
    for frame in [
        Frame::new(&[HANDSHAKE_DONE]),
        Frame::new(&[NEW_TOKEN]).sized(b"x"),
    ] {
        each_subject(|role, version| {
            let mut script = Script::against(role, version).connect();
            assert!(script.send(std::slice::from_ref(&frame)));
            match role {
                Role::Client => script.assert_open(),
                Role::Server => script.assert_closed(Code::PROTOCOL_VIOLATION),
            }
        });
    }
}

#[test]
fn a_packet_without_frames_is_a_violation() {
    for level in Level::ALL {
        each_at(level, |mut script| {
            script.send_at(level, &[]);
            script.assert_closed(Code::PROTOCOL_VIOLATION);
        });
    }
}

#[test]
fn a_reserved_bit_is_a_violation_only_in_an_authentic_packet() {
    for level in Level::ALL {
        for flipped_bits in if level == Level::OneRtt {
            [0x08, 0x10]
        } else {
            [0x04, 0x08]
        } {
            each_at(level, |mut script| {
                let packet = Packet::new(level, &[Frame::ping()]);
                let mut damaged = script.voice.seal(&packet);
                damaged[0] ^= flipped_bits;
                assert!(!script.deliver(&damaged));
                assert!(script.send_packet(&packet));
                script.assert_open();
                script.send_packet(&Packet {
                    flipped_bits,
                    ..packet
                });
                script.assert_closed(Code::PROTOCOL_VIOLATION);
            });
        }
    }
}

#[test]
fn an_extension_is_refused_unless_it_was_offered_and_is_used_rightly() {
    refuse(Code::PROTOCOL_VIOLATION, |_| {
        vec![Frame::new(&[DATAGRAM]).bytes(b"x")]
    });
    let request = |delay| Frame::new(&[ACK_FREQUENCY, 0, 1, delay, 1]);
    for delays in [[1000, 999], [(1000 << 14) - 1, 1000 << 14]] {
        refuse(Code::PROTOCOL_VIOLATION, |_| delays.map(request).into());
    }
    for frame in [request(1000), Frame::new(&[IMMEDIATE_ACK])] {
        each_subject(|role, version| {
            let builder = Script::against(role, version);
            let mut script = builder.config(|c| c.ack_frequency(false)).connect();
            script.send(std::slice::from_ref(&frame));
            script.assert_closed(Code::FRAME_ENCODING_ERROR);
        });
    }
}

#[test]
fn an_ack_of_a_packet_never_sent_is_a_violation() {
    for level in [Level::Initial, Level::Handshake, Level::OneRtt] {
        for number in [50, MAX_VARINT] {
            each_at(level, |mut script| {
                script.send_at(level, &[Frame::ack([number])]);
                script.assert_closed(Code::PROTOCOL_VIOLATION);
            });
        }
    }
}

#[test]
fn a_peer_that_acknowledges_blindly_is_caught_by_a_skipped_number() {
    each_subject(|role, version| {
        let mut script = Script::against(role, version).connect();
        for _ in 0..200 {
            if script.conn().close_reason().is_none() {
                script.conn().ping();
                let largest = script.receive().last().unwrap().number;
                script.send(&[Frame::ack(0..=largest)]);
            }
        }
        script.assert_closed(Code::PROTOCOL_VIOLATION);
    });
}

#[test]
fn a_packet_without_the_fixed_bit_is_dropped_unless_greasing_was_offered() {
    for grease in [false, true] {
        each_subject(|role, version| {
            let mut script = Script::against(role, version)
                .config(|c| c.grease(grease))
                .start();
            script.send_crypto(Level::Initial);
            let greased = |level, frame| Packet {
                flipped_bits: 0x40,
                ..Packet::new(level, &[frame])
            };
            assert_eq!(
                script.send_packet(&greased(Level::Initial, Frame::ping())),
                grease
            );
            script.handshake();
            assert_eq!(
                script.send_packet(&greased(Level::OneRtt, Frame::ping())),
                grease
            );

            let id = script.own_stream(Uni, 0);
            let part = |index: u64| data(id, 400 * index..400 * (index + 1));
            let mut run =
                Vec::from_iter((0..4).map(|index| Packet::new(Level::OneRtt, &[part(index)])));
            run.push(greased(Level::OneRtt, part(4)));
            let batch = Vec::from_iter(run.iter().map(|packet| script.voice.seal(packet)));
            assert_eq!(script.deliver_batch(&batch), 4 + usize::from(grease));
            script.assert_open();
        });
    }
}
