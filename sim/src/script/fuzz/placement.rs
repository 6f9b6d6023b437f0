//! Buffer placement against a model in which the first copy of each byte wins.
//!
//! The script keeps to flow control, but sends data in any order and overlap, with any hint, and
//! damages, delays and repeats its packets. Each packet has different bytes for the same offset, so
//! a byte that is overwritten shows. Packets arrive one by one, or in batches that start as a run.

use revquic::{AppCode, Bytes, Ecn, ReadError, Shutdown, StreamId, StreamKind, Version};

use super::{Input, MAX_KEY_UPDATES};
use crate::script::{Frame, Hint, Level, Packet, Script, kind};

const STREAMS: usize = 3;
const MAX_STREAMS: u64 = 100;
const MAX_STEPS: usize = 300;
/// Too few to make as many gaps as the subject refuses.
const MAX_FRAMES: usize = 900;

#[derive(Default)]
struct Stream {
    id: u64,
    limit: u64,
    /// The end of what was put in packets, and the final size if one was.
    highest: u64,
    final_size: Option<u64>,
    bytes: Vec<u8>,
    arrived: Vec<bool>,
    contiguous: usize,
    read: usize,
    fin_arrived: bool,
    reset_arrived: bool,
    /// The subject's application is done with it.
    ended: bool,
}

impl Stream {
    fn receive(&mut self, offset: usize, data: &[u8]) {
        let len = self.bytes.len().max(offset + data.len());
        self.bytes.resize(len, 0);
        self.arrived.resize(len, false);
        for (at, &byte) in (offset..).zip(data) {
            if !std::mem::replace(&mut self.arrived[at], true) {
                self.bytes[at] = byte;
            }
        }
        self.contiguous += self.arrived[self.contiguous..]
            .iter()
            .take_while(|&&is| is)
            .count();
    }

    fn is_complete(&self) -> bool {
        (self.fin_arrived || self.reset_arrived) && self.final_size == Some(self.contiguous as u64)
    }
}

/// How a packet of a batch differs from the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Twist {
    None,
    Gap,
    Overlap,
    OtherStream,
    Ping,
    Fin,
    KeyUpdate,
    Lost,
    Repeated,
    Damaged,
    DamagedFirst,
}

impl Twist {
    fn choose(input: &mut Input<'_>) -> Self {
        use Twist::*;
        let twists = [
            Gap,
            Overlap,
            OtherStream,
            Ping,
            Fin,
            KeyUpdate,
            Lost,
            Repeated,
            Damaged,
            DamagedFirst,
        ];
        if input.one_in(4) {
            input.pick(&twists)
        } else {
            None
        }
    }
}

/// A copy with one byte changed: in the first byte, a protected field, the payload or the tag.
fn damage(datagram: &[u8], input: &mut Input<'_>) -> Vec<u8> {
    let (mut damaged, len) = (datagram.to_vec(), datagram.len());
    damaged[input.pick(&[0, 12, 16, 19, 20, len / 2, len - 1])] ^= input.byte().max(1);
    damaged
}

struct Model {
    script: Script,
    streams: [Stream; STREAMS],
    opened: u64,
    frames: usize,
    window: u64,
    /// What is left of the connection's credit, and its last limit.
    credit: u64,
    limit: u64,
    packets: Vec<(Vec<u8>, Vec<Frame>, bool)>,
    loans: Vec<(Bytes, Vec<u8>)>,
}

/// Runs the steps that `data` describes, and compares every stream with the model after each.
pub fn placement(data: &[u8]) {
    let input = &mut Input(data);
    let (role, version) = input.subject();
    let window = input.pick(&[8192, 600, 3000, 40_000]);
    // The smaller budgets leave little or no slack for pooled blocks.
    let limit = 5 * window / 4;
    let budget = input.pick(&[64 << 20, 64 << 20, 180_000, 60_000]) + 3 * limit as usize;
    let script = Script::against(role, version)
        .config(|config| {
            config
                .stream_window(window, 4 * window)
                .connection_window(limit, 4 * limit)
        })
        .budget(budget)
        .connect();
    let mut model = Model {
        script,
        streams: Default::default(),
        opened: 0,
        frames: 0,
        window,
        credit: limit,
        limit,
        packets: Vec::new(),
        loans: Vec::new(),
    };
    (0..STREAMS).for_each(|slot| model.open(slot));
    for _ in 0..MAX_STEPS {
        if input.0.is_empty() || model.frames > MAX_FRAMES {
            break;
        }
        model.step(input);
        model.check();
        assert!(model.script.bufs.allocated() <= budget);
    }
    model.fill_gaps();
    model.check();
}

impl Model {
    fn open(&mut self, slot: usize) {
        let id = self.script.own_stream(StreamKind::Uni, self.opened);
        self.opened += 1;
        self.streams[slot] = Stream {
            id,
            limit: self.window,
            ..Stream::default()
        };
    }

    fn step(&mut self, input: &mut Input<'_>) {
        let slot = input.pick(&[0, 0, 0, 0, 1, 1, 2]);
        match input.below(16) {
            0..5 => self.send(slot, input),
            5..8 => self.send_batch(slot, input),
            8 if !self.packets.is_empty() => {
                let index = self.packets.len() - 1 - input.below(self.packets.len());
                self.deliver(index);
            }
            9 if !self.loans.is_empty() => _ = self.loans.remove(input.below(self.loans.len())),
            8..14 => self.read(slot, input),
            14 => self.hear_limits(),
            _ => {
                let (stream, conn) = (&mut self.streams[slot], self.script.conn());
                let id = StreamId::new(stream.id).expect("a small ID");
                if !input.one_in(8) {
                    _ = conn.stream_want(id, 8 * input.size() as usize);
                } else if conn
                    .stream_shutdown(id, Shutdown::Read, AppCode::new(1))
                    .is_ok()
                {
                    stream.ended = true;
                }
            }
        }
    }

    /// A STREAM frame for as much of this range as the limits allow.
    fn frame(&mut self, slot: usize, offset: u64, len: u64, fin: bool) -> Frame {
        self.frames += 1;
        let stream = &mut self.streams[slot];
        let ceiling = stream
            .final_size
            .unwrap_or(stream.limit.min(stream.highest + self.credit));
        let (offset, end) = (offset.min(ceiling), (offset + len).min(ceiling));
        self.credit -= end.saturating_sub(stream.highest);
        stream.highest = stream.highest.max(end);
        let salt = self.packets.len() as u64 * 37 + stream.id;
        let data: Vec<_> = (offset..end)
            .map(|at| ((at + salt) % 251) as u8 + 1)
            .collect();
        let frame = Frame::stream(stream.id, offset, &data);
        if fin && end == stream.highest {
            stream.final_size = Some(end);
            return frame.fin();
        }
        frame
    }

    fn offset(&self, slot: usize, input: &mut Input<'_>) -> u64 {
        let stream = &self.streams[slot];
        let anchor = input.pick(&[stream.highest, stream.highest, stream.contiguous as u64]);
        match input.below(4) {
            0 | 1 => anchor,
            2 => anchor + input.size(),
            _ => anchor.saturating_sub(input.size()),
        }
    }

    fn send(&mut self, slot: usize, input: &mut Input<'_>) {
        let (offset, len) = (self.offset(slot, input), input.size());
        let mut frames = vec![self.frame(slot, offset, len, input.one_in(32))];
        for _ in 0..input.pick(&[0, 0, 0, 1, 1, 2]) {
            let slot = input.below(STREAMS);
            let frame = match input.below(16) {
                0..3 => Frame::ping(),
                3..7 => Frame::padding(input.size() as usize / 8),
                7 => {
                    let stream = &mut self.streams[slot];
                    let size = *stream.final_size.get_or_insert(stream.highest);
                    Frame::new(&[kind::RESET_STREAM, stream.id, 7, size])
                }
                _ => {
                    let (offset, len) = (self.offset(slot, input), input.size() / 4);
                    self.frame(slot, offset, len, false)
                }
            };
            frames.push(frame);
        }
        // The main frame goes where it can be placed, or else anywhere.
        if self.script.voice.version == Version::Reverso {
            frames.reverse();
        }
        let turn = input.pick(&[0, 0, 0, 1]);
        frames.rotate_left(turn);
        if let Some(last) = frames.pop() {
            let is_unsized = last.data().is_some() && input.one_in(2);
            frames.push(if is_unsized {
                last.without_length()
            } else {
                last
            });
        }
        let mut packet = Packet::new(Level::OneRtt, &frames);
        if input.one_in(4) {
            let named = input.pick(&[slot, slot, 0, 1, 2]);
            let hint = Hint::new(self.streams[named].id, self.offset(named, input));
            packet.hint = Some(Hint {
                offset_len: 4 - input.below(4),
                ..hint
            });
        }
        let datagram = self.script.voice.seal(&packet);
        if input.one_in(4) {
            let before = self.script.bufs.allocated();
            assert!(!self.script.deliver(&damage(&datagram, input)));
            assert!(self.script.bufs.allocated() <= before);
            self.check();
        }
        self.packets.push((datagram, frames, false));
        if !input.one_in(6) {
            assert!(self.deliver(self.packets.len() - 1));
        }
    }

    /// Packets of one size with consecutive data, any of which may break the pattern.
    fn send_batch(&mut self, slot: usize, input: &mut Input<'_>) {
        let (mut offset, any_len) = (self.offset(slot, input), input.size() / 2 + 1);
        let (len, is_unsized) = (input.pick(&[300, 1200, 256, any_len]), input.one_in(2));
        let (mut batch, mut intact) = (Vec::new(), Vec::new());
        for _ in 0..input.batch_len() {
            let twist = Twist::choose(input);
            offset = match twist {
                Twist::Gap => offset + len,
                Twist::Overlap => offset.saturating_sub(input.size()),
                _ => offset,
            };
            let mut frames = Vec::new();
            let frame = if twist == Twist::OtherStream {
                let other = input.below(STREAMS);
                self.frame(other, self.streams[other].highest, len, false)
            } else {
                frames.extend((twist == Twist::Ping).then(Frame::ping));
                let len = len - frames.len() as u64;
                offset += len;
                self.frame(slot, offset - len, len, twist == Twist::Fin)
            };
            frames.push(if is_unsized {
                frame.without_length()
            } else {
                frame
            });
            let mut packet = Packet::new(Level::OneRtt, &frames);
            match twist {
                // Names the place that a run expects, whatever the frame says.
                Twist::OtherStream if input.one_in(2) => {
                    packet.hint = Some(Hint::new(self.streams[slot].id, offset));
                }
                Twist::Gap if input.one_in(2) => {
                    packet.hint = Some(Hint::new(self.streams[slot].id, offset - 2 * len));
                }
                Twist::KeyUpdate if self.script.voice.generation < MAX_KEY_UPDATES => {
                    self.script.voice.generation += 1;
                }
                _ => {}
            }
            let datagram = self.script.voice.seal(&packet);
            if matches!(twist, Twist::Damaged | Twist::DamagedFirst) {
                batch.push(damage(&datagram, input));
            }
            if !matches!(twist, Twist::Damaged | Twist::Lost) {
                intact.push(self.packets.len());
                batch.push(datagram.clone());
            }
            batch.extend((twist == Twist::Repeated).then(|| datagram.clone()));
            self.packets.push((datagram, frames, false));
        }
        self.script.ecn = input.pick(&[Ecn::NotEct, Ecn::Ect0, Ecn::Ect0, Ecn::Ce]);
        assert_eq!(self.script.deliver_batch(&batch), intact.len());
        intact.into_iter().for_each(|index| self.accept(index));
    }

    fn deliver(&mut self, index: usize) -> bool {
        let is_accepted = self.script.deliver(&self.packets[index].0);
        if is_accepted {
            self.accept(index);
        }
        is_accepted
    }

    /// Does to the model what the packet does to the subject.
    fn accept(&mut self, index: usize) {
        let (_, frames, was_accepted) = &mut self.packets[index];
        assert!(
            !std::mem::replace(was_accepted, true),
            "a packet was accepted twice"
        );
        for frame in frames {
            let named = |stream: &&mut Stream| Some(&stream.id) == frame.ints.get(1);
            let Some(stream) = self.streams.iter_mut().find(named) else {
                continue;
            };
            match frame.data() {
                Some(data) => {
                    stream.receive(data.offset as usize, data.bytes);
                    stream.fin_arrived |= data.fin;
                }
                None => stream.reset_arrived = true,
            }
        }
    }

    fn read(&mut self, slot: usize, input: &mut Input<'_>) {
        let (stream, side) = (&mut self.streams[slot], self.script.side());
        let readable = stream.contiguous - stream.read;
        let part = input.size() as usize;
        let len = input
            .pick(&[readable, readable, part, readable.saturating_sub(part / 16)])
            .min(readable);
        if stream.ended || len == 0 {
            return;
        }
        let id = StreamId::new(stream.id).expect("a small ID");
        if input.one_in(2) {
            let loan = side
                .conn
                .stream_take(id, len, side.bufs)
                .expect("readable bytes");
            self.loans
                .push((loan, stream.bytes[stream.read..][..len].to_vec()));
        } else {
            side.conn
                .stream_consumed(id, len, side.bufs)
                .expect("readable bytes");
        }
        stream.read += len;
        stream.ended = stream.is_complete() && stream.read == stream.contiguous;
    }

    fn hear_limits(&mut self) {
        for frame in self
            .script
            .settle()
            .into_iter()
            .flat_map(|packet| packet.frames)
        {
            match frame.ints[..] {
                [kind::MAX_DATA, limit] => {
                    self.credit += limit - self.limit;
                    self.limit = limit;
                }
                [kind::MAX_STREAM_DATA, id, limit] => {
                    let streams = self.streams.iter_mut().filter(|stream| stream.id == id);
                    streams.for_each(|stream| stream.limit = limit);
                }
                _ => {}
            }
        }
    }

    /// Brings to light what lies behind the gaps.
    fn fill_gaps(&mut self) {
        for slot in 0..STREAMS {
            let Stream {
                contiguous,
                highest,
                ..
            } = self.streams[slot];
            for offset in (contiguous as u64..highest).step_by(4000) {
                let frames = vec![self.frame(slot, offset, 4000.min(highest - offset), false)];
                let datagram = self.script.voice.seal(&Packet::new(Level::OneRtt, &frames));
                self.packets.push((datagram, frames, false));
                assert!(self.deliver(self.packets.len() - 1));
            }
        }
    }

    fn check(&mut self) {
        self.script.assert_open();
        assert!(
            self.loans.iter().all(|(loan, copy)| loan == copy),
            "lent bytes changed"
        );
        for slot in 0..STREAMS {
            let stream = &mut self.streams[slot];
            match self
                .script
                .side()
                .peek(StreamId::new(stream.id).expect("a small ID"))
            {
                Ok(peek) => {
                    assert!(!stream.ended && (peek.fin || !stream.reset_arrived));
                    assert!(
                        peek.data == &stream.bytes[stream.read..stream.contiguous],
                        "wrong bytes"
                    );
                    assert_eq!(peek.fin, stream.is_complete());
                    stream.ended = peek.fin && peek.data.is_empty();
                }
                Err(ReadError::Reset(_)) => {
                    assert!(stream.reset_arrived && !stream.ended);
                    stream.ended = true;
                }
                Err(_) => {
                    assert!(stream.ended || (stream.bytes.is_empty() && !stream.reset_arrived))
                }
            }
            if stream.ended && self.opened < MAX_STREAMS {
                // Its credit comes back only once the subject knows its final size.
                let size = stream.final_size.unwrap_or(stream.highest);
                self.script
                    .send(&[Frame::new(&[kind::RESET_STREAM, stream.id, 7, size])]);
                self.open(slot);
            }
        }
    }
}
