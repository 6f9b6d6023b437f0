//! A connection whose peer sends anything, while its application does anything and time passes.

use std::net::SocketAddr;

use revquic::congestion::{Bbr, Cubic, NewReno};
use revquic::{
    AppCode, Bytes, CloseReason, Ecn, Event, Priority, Shutdown, StreamId, StreamKind,
    TransportCode,
};

use super::{Input, MAX_KEY_UPDATES};
use crate::ms;
use crate::script::{Frame, Hint, Level, Packet, Script, kind::*};

const MAX_STEPS: usize = 300;

const BUDGET: usize = 1 << 20;
const MAX_VARINT: u64 = (1 << 62) - 1;

const VERSION_INFORMATION: u64 = 0x11;

struct Session {
    script: Script,
    /// The subject's packet numbers and challenges, for answers that are nearly right.
    numbers: Vec<u64>,
    challenge: Vec<u8>,
    /// Its connection IDs.
    ids: Vec<Vec<u8>>,
    /// Where the next batch continues the script's first stream.
    offset: u64,
}

/// Runs the steps that `data` describes. Whatever they are, the subject must not panic, spin,
/// exceed its budget, blame itself, or send a packet that does not parse.
pub fn connection(data: &[u8]) {
    let input = &mut Input(data);
    let (role, version) = input.subject();
    let (pacing, controller) = (input.one_in(2), input.below(3));
    let mut builder = Script::against(role, version)
        .budget(BUDGET)
        .own_config(|config| config.datagrams(4).stream_window(20_000, 20_000))
        .config(|config| {
            let config = config
                .stream_window(4096, 16_384)
                .connection_window(8192, 32_768);
            let config = config
                .max_streams(StreamKind::Bidi, 4)
                .max_streams(StreamKind::Uni, 4);
            config
                .datagrams(4)
                .pacing(pacing)
                .congestion(move |start| match controller {
                    0 => Box::new(Cubic::new(start)),
                    1 => Box::new(Bbr::new(start)),
                    _ => Box::new(NewReno::new(start)),
                })
        });
    let is_quiceh = input.one_in(4);
    let limits: Vec<_> = (0..input.pick(&[0, 0, 1, 3]))
        .map(|_| limit(input))
        .collect();
    builder = builder.parameters(move |parameters| {
        if is_quiceh {
            parameters.remove(VERSION_INFORMATION);
        }
        limits
            .iter()
            .for_each(|&(id, value)| parameters.set_int(id, value));
    });
    if input.one_in(8) {
        builder = builder.early_data();
    }
    let (mut script, flights) = (builder.start(), input.pick(&[3, 3, 3, 3, 3, 2, 1, 0]));
    match flights {
        3 => script.handshake(),
        _ => (0..flights).for_each(|_| _ = script.exchange()),
    }
    let mut session = Session {
        script,
        numbers: vec![0],
        challenge: vec![0; 8],
        ids: Vec::new(),
        offset: 0,
    };
    for _ in 0..MAX_STEPS {
        if input.0.is_empty() {
            break;
        }
        session.step(input);
        assert!(session.script.bufs.allocated() <= BUDGET);
    }
    let script = &mut session.script;
    script.wait(ms(100_000));
    let stats = script.endpoint.stats();
    let stateless = stats.stateless_resets + stats.refused + stats.version_negotiations;
    assert!(flights < 3 || script.unreadable.len() as u64 <= stateless);
    if let Some(CloseReason::Transport {
        by_peer: false,
        code,
        reason,
    }) = script
        .try_side()
        .and_then(|side| side.close_reason().cloned())
    {
        assert_ne!(code, TransportCode::INTERNAL_ERROR, "{reason}");
    }
}

impl Session {
    fn step(&mut self, input: &mut Input<'_>) {
        let script = &mut self.script;
        match input.below(16) {
            0..5 => self.send(input),
            5 => self.send_batch(input),
            6..10 => self.act(input),
            10..13 => {
                let pause = input.pick(&[0, 0, 1, 1, 1, 8]) * input.size() / 4;
                for packet in script.wait(ms(pause)) {
                    self.numbers.push(packet.number);
                    for mut frame in packet.frames {
                        match frame.kind() {
                            PATH_CHALLENGE => self.challenge = frame.strings.remove(0),
                            NEW_CONNECTION_ID => self.ids.push(frame.strings.remove(1)),
                            _ => {}
                        }
                    }
                }
            }
            13 if script.voice.has_keys(Level::OneRtt) => script.acknowledge(),
            _ => match input.below(10) {
                0 if script.voice.generation < MAX_KEY_UPDATES => script.voice.generation += 1,
                1 => script.path.remote.set_port(50_000 + input.below(4) as u16),
                2 => script
                    .path
                    .remote
                    .set_ip([192, 0, 2, 1 + input.below(3) as u8].into()),
                3 if !self.ids.is_empty() => {
                    script
                        .voice
                        .dcid
                        .clone_from(&self.ids[input.below(self.ids.len())]);
                }
                4 => {
                    _ = script
                        .deliver(&[&[input.byte()], &script.voice.dcid[..], input.bytes()].concat())
                }
                5 => _ = script.exchange(),
                6 => script.ecn = Ecn::from_bits(input.byte()),
                7 => {
                    let mut junk = input.bytes().to_vec();
                    junk.resize(1200, 0);
                    script.deliver(&junk);
                }
                _ => script.forget(),
            },
        }
    }

    fn send(&mut self, input: &mut Input<'_>) {
        let frames: Vec<_> = (0..=input.below(3)).map(|_| self.frame(input)).collect();
        let level = if input.one_in(4) {
            input.pick(&Level::ALL)
        } else {
            Level::OneRtt
        };
        let mut packet = Packet::new(level, &frames);
        if input.one_in(4) {
            packet.hint = Some(Hint::new(input.below(24) as u64, int(input)));
        }
        if input.one_in(16) {
            packet.number = Some(int(input) % (1 << 28));
        }
        if self.script.voice.has_keys(level) {
            self.script.send_packet(&packet);
        }
    }

    /// A run of one stream's data, with other frames in its midst.
    fn send_batch(&mut self, input: &mut Input<'_>) {
        let id = self.script.own_stream(StreamKind::Bidi, 0);
        let (data, level) = (vec![5; input.pick(&[260, 260, 30, 1000])], Level::OneRtt);
        if !self.script.voice.has_keys(level) {
            return;
        }
        let mut batch = Vec::new();
        for _ in 0..input.batch_len() {
            let mut frames = Vec::from_iter(input.one_in(8).then(|| self.frame(input)));
            frames.push(Frame::stream(id, self.offset, &data));
            self.offset += data.len() as u64;
            batch.push(self.script.voice.seal(&Packet::new(level, &frames)));
        }
        self.script.deliver_batch(&batch);
    }

    fn frame(&mut self, input: &mut Input<'_>) -> Frame {
        let kind = input.pick(&[StreamKind::Bidi, StreamKind::Bidi, StreamKind::Uni]);
        let index = input.pick(&[0, 0, 1, 1, 2, 3, 3, 5]);
        let id = match input.one_in(4) {
            true => self.script.subject_stream(kind, index),
            false => self.script.own_stream(kind, index),
        };
        match input.below(24) {
            0..5 => {
                let frame = Frame::stream(id, int(input), &vec![7; input.size() as usize / 2]);
                if input.one_in(8) { frame.fin() } else { frame }
            }
            5..8 => {
                let recent = self.numbers.iter().rev().skip(input.below(4)).take(64);
                let pattern = input.byte();
                let kept = recent
                    .copied()
                    .filter(|number| pattern >> (number % 8) & 1 == 0);
                let mut frame = Frame::ack(kept.chain([0]));
                frame.ints[2] = int(input);
                if input.one_in(2) {
                    frame.ints[0] = ACK_ECN;
                    frame
                        .ints
                        .extend([self.numbers.len() as u64 - 1, 0, input.below(4) as u64]);
                }
                frame
            }
            8 => Frame::new(&[RESET_STREAM, id, 1, int(input)]),
            9..12 => {
                let kind = input.pick(&[MAX_STREAM_DATA, STOP_SENDING, STREAM_DATA_BLOCKED]);
                Frame::new(&[kind, id, int(input)])
            }
            12 | 13 => Frame::new(&[
                input.pick(&[MAX_DATA, 0x12, 0x13, 0x14, 0x16, 0x17]),
                int(input),
            ]),
            14 | 15 => {
                let (sequence, len) = (1 + input.byte() % 16, input.pick(&[8, 8, 1, 20]));
                let prior = sequence.saturating_sub(input.byte() % 8);
                Frame::new_id(
                    sequence.into(),
                    prior.into(),
                    &vec![sequence; len],
                    [sequence; 16],
                )
            }
            16 => Frame::new(&[RETIRE_CONNECTION_ID, input.below(8) as u64]),
            17 | 18 => {
                Frame::new(&[input.pick(&[PATH_RESPONSE, PATH_CHALLENGE])]).bytes(&self.challenge)
            }
            19 => Frame::new(&[input.pick(&[PING, IMMEDIATE_ACK, PING, HANDSHAKE_DONE])]),
            20 => Frame::new(&[
                ACK_FREQUENCY,
                int(input),
                int(input),
                1000 + input.size(),
                int(input),
            ]),
            21 => Frame::new(&[input.pick(&[SIZED_DATAGRAM, NEW_TOKEN])]).sized(input.bytes()),
            22 => Frame::crypto(int(input), input.bytes()),
            _ => Frame::default().bytes(input.bytes()),
        }
    }

    /// One call by the subject's application.
    fn act(&mut self, input: &mut Input<'_>) {
        let now = self.script.now;
        let Some(mut side) = self.script.try_side() else {
            return;
        };
        let id = StreamId::new(input.below(16) as u64).expect("a small ID");
        let (code, size) = (AppCode::new(1), input.size() as usize);
        match input.below(20) {
            0 | 1 => _ = side.stream_open(input.pick(&[StreamKind::Bidi, StreamKind::Uni])),
            2..5 => _ = side.stream_send(id, &vec![1; 8 * size], input.one_in(4)),
            5 => _ = side.stream_send_shared(id, &mut vec![2; size].into(), input.one_in(4)),
            6 => _ = side.read(id),
            7 => _ = side.conn.stream_take(id, size, side.bufs),
            8 => _ = side.conn.stream_recv(id, &mut vec![0; size], side.bufs),
            9 => _ = side.stream_want(id, 8 * size),
            10 => {
                _ = side.stream_shutdown(id, input.pick(&[Shutdown::Read, Shutdown::Write]), code)
            }
            11 => _ = side.stream_priority(id, Priority::new(input.byte() % 8, input.one_in(2))),
            12 => {
                _ = (
                    side.dgram_send(Bytes::from(vec![3; size / 2])),
                    side.dgram_recv(),
                )
            }
            13 => _ = side.update_keys(),
            14 => _ = side.rotate_connection_id(),
            15 => {
                _ = side.migrate(
                    SocketAddr::from(([192, 0, 2, 9], input.below(4) as u16)),
                    now,
                )
            }
            16 if input.one_in(8) => side.close_when_acked(code, b"done", now),
            _ => {
                for event in side.events() {
                    match event {
                        Event::Readable(id) => _ = side.read(id),
                        Event::Writable(id) => _ = side.stream_send(id, &vec![4; 8 * size], false),
                        _ => {}
                    }
                }
            }
        }
    }
}

/// An integer transport parameter, with a valid value.
fn limit(input: &mut Input<'_>) -> (u64, u64) {
    let id = input.pick(&[1, 3, 4, 5, 6, 7, 8, 9, 0x0a, 0x0b, 0x0e, 0x20]);
    let (least, most) = match id {
        0x03 => (1200, MAX_VARINT),
        0x08 | 0x09 => (0, 1 << 60),
        0x0a => (0, 20),
        0x0b => (1, (1 << 14) - 1),
        0x0e => (2, MAX_VARINT),
        _ => (0, MAX_VARINT),
    };
    (id, most.min(least + int(input)))
}

/// Mostly small, but sometimes at the edge of an encoding.
fn int(input: &mut Input<'_>) -> u64 {
    match input.below(16) {
        0..4 => 0,
        4..15 => input.size(),
        _ => (MAX_VARINT >> input.below(62)).saturating_sub(input.below(4) as u64),
    }
}
