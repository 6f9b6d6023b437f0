//! An application that acts on events alone, so that a missing event shows as a stall.
//!
//! Both ends derive the plan of each stream from the seed, so each knows what it must see.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::time::Instant;

use revquic::{
    Bytes, Event, OpenError, Priority, ReadError, Shutdown, StreamId, StreamKind, WriteError,
};
use revquic_sim::*;

use crate::util::*;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// How many bidirectional and unidirectional streams the client, then the server, opens.
    streams: [[usize; 2]; 2],
    pub max_len: usize,
    /// The probability of a reset, and that of a stop.
    aborts: f64,
    /// The probability that a reader or writer takes a break.
    pauses: f64,
    datagrams: bool,
}

impl Workload {
    pub fn random(rng: &mut Rng) -> Self {
        let (most, max_len) = rng.pick(&[(2, 400 * KIB), (5, 60 * KIB), (15, 10 * KIB), (60, 500)]);
        Self {
            streams: [(); 2].map(|()| [(); 2].map(|()| rng.index(most + 1))),
            max_len,
            aborts: rng.pick(&[0.0, 0.1, 0.4]),
            pauses: rng.pick(&[0.0, 0.02, 0.2]),
            datagrams: rng.chance(0.3),
        }
    }
}

/// One direction of a stream: its plan, and how far this end has come.
struct Half {
    data: Bytes,
    /// The writer resets the stream once it has written this much, which may include the FIN.
    reset_at: Option<usize>,
    /// The reader stops the stream once it has read this much.
    stop_at: Option<usize>,
    at: usize,
    fin_written: bool,
    done: bool,
}

impl fmt::Debug for Half {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            data,
            reset_at,
            stop_at,
            at,
            fin_written,
            done,
        } = self;
        write!(
            f,
            "{at}/{}, reset {reset_at:?}, stop {stop_at:?}, fin {fin_written}, done {done}",
            data.len()
        )
    }
}

pub struct App {
    pub role: Role,
    seed: u64,
    rng: Rng,
    workload: Workload,
    to_open: [usize; 2],
    started: bool,
    writers: BTreeMap<StreamId, Half>,
    readers: BTreeMap<StreamId, Half>,
    /// When to go on with a stream, and whether as its writer.
    wakes: BTreeSet<(Instant, StreamId, bool)>,
    datagrams_seen: HashSet<Bytes>,
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:?}: {:?} to open of {:?}",
            self.role, self.to_open, self.workload
        )?;
        for (name, halves) in [("write", &self.writers), ("read", &self.readers)] {
            for (id, half) in halves.iter().filter(|(_, half)| !half.done) {
                writeln!(f, "{name} {id}: {half:?}")?;
            }
        }
        Ok(())
    }
}

const KINDS: [StreamKind; 2] = [StreamKind::Bidi, StreamKind::Uni];

impl App {
    pub fn new(seed: u64, role: Role, workload: &Workload) -> Self {
        Self {
            role,
            seed,
            rng: Rng::new(!seed ^ role as u64),
            workload: *workload,
            to_open: workload.streams[role as usize],
            started: false,
            writers: BTreeMap::new(),
            readers: BTreeMap::new(),
            wakes: BTreeSet::new(),
            datagrams_seen: HashSet::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        let [own, peers] =
            [self.role, self.role.peer()].map(|role| self.workload.streams[role as usize]);
        self.to_open == [0, 0]
            && self.readers.len() == own[0] + peers[0] + peers[1]
            && self
                .writers
                .values()
                .chain(self.readers.values())
                .all(|half| half.done)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.wakes.first().map(|&(at, ..)| at)
    }

    pub fn act(&mut self, mut side: Side<'_>, now: Instant) {
        if !std::mem::replace(&mut self.started, true) {
            self.open(&mut side, now);
        }
        loop {
            if let Some(event) = side.poll_event() {
                self.on_event(event, &mut side, now);
            } else if self.next_wake().is_some_and(|at| at <= now) {
                match self.wakes.pop_first().unwrap() {
                    (_, id, true) => self.write(id, &mut side, now),
                    (_, id, false) => self.read(id, &mut side, now),
                }
            } else {
                return;
            }
        }
    }

    fn on_event(&mut self, event: Event, side: &mut Side<'_>, now: Instant) {
        match event {
            Event::StreamsAvailable(_) => self.open(side, now),
            Event::Readable(id) => {
                self.meet(id, now);
                self.read(id, side, now);
            }
            Event::Writable(id) => self.write(id, side, now),
            Event::Stopped(id, code) => {
                self.meet(id, now);
                let half = self.writers.get_mut(&id).unwrap();
                assert!(
                    code == CODE && half.stop_at.is_some(),
                    "{id} stopped: {half:?}"
                );
                half.done = true;
            }
            Event::Delivered(id) => {
                let half = self.writers.get_mut(&id).unwrap();
                assert!(half.fin_written, "{id} finished: {half:?}");
                half.done = true;
            }
            Event::Datagram => {
                while let Some(datagram) = side.dgram_recv() {
                    let tag = u64::from_le_bytes(datagram[..8].try_into().unwrap());
                    assert!(
                        datagram[8..] == pattern(tag, tag as usize % 1000),
                        "a damaged datagram"
                    );
                    assert!(
                        self.datagrams_seen.insert(datagram),
                        "a datagram came twice"
                    );
                }
            }
            Event::EarlyDataRejected => {
                *self = Self::new(self.seed, self.role, &self.workload);
                self.started = true;
                self.open(side, now);
            }
            Event::Closed(reason) => panic!("{:?} closed: {reason}\n{:?}", self.role, side.stats()),
            _ => {}
        }
    }

    fn open(&mut self, side: &mut Side<'_>, now: Instant) {
        for (index, kind) in KINDS.into_iter().enumerate() {
            while self.to_open[index] > 0 {
                match side.stream_open(kind) {
                    Ok(id) => self.meet(id, now),
                    Err(OpenError::NotReady | OpenError::Blocked) => break,
                    Err(error) => panic!("open: {error}"),
                }
                self.to_open[index] -= 1;
            }
        }
    }

    fn plan(&self, id: StreamId, writer: Role) -> Half {
        let mut rng = Rng::new(Rng::new(self.seed).next_u64() ^ (id.get() << 1 | writer as u64));
        let max_len = self.workload.max_len;
        let longest = rng.pick(&[0, 30, max_len / 10, max_len, max_len]);
        let len = rng.index(longest + 1);
        let mut abort = || {
            rng.chance(self.workload.aborts)
                .then(|| rng.index(len + len / 4 + 1).min(len))
        };
        let (reset_at, stop_at) = (abort(), abort());
        Half {
            data: pattern(rng.next_u64(), len),
            reset_at,
            stop_at,
            at: 0,
            fin_written: false,
            done: false,
        }
    }

    /// Takes on a stream, unless it is known already.
    fn meet(&mut self, id: StreamId, now: Instant) {
        if self.writers.contains_key(&id) || self.readers.contains_key(&id) {
            return;
        }
        let own = id.is_client_initiated() == (self.role == Role::Client);
        if own || id.kind() == StreamKind::Bidi {
            self.writers.insert(id, self.plan(id, self.role));
            self.wakes.insert((now, id, true));
        }
        if !own || id.kind() == StreamKind::Bidi {
            self.readers.insert(id, self.plan(id, self.role.peer()));
        }
    }

    fn pauses(&mut self, id: StreamId, writer: bool, now: Instant) -> bool {
        let pause = self.rng.chance(self.workload.pauses);
        if pause {
            self.wakes
                .insert((now + self.rng.duration(ms(50)), id, writer));
        }
        pause
    }

    fn write(&mut self, id: StreamId, side: &mut Side<'_>, now: Instant) {
        if self.rng.chance(0.1) {
            let priority = Priority::new(self.rng.index(8) as u8, self.rng.chance(0.5));
            _ = side.stream_priority(id, priority);
        }
        if self.workload.datagrams {
            let tag = self.rng.next_u64();
            _ = side.dgram_send(
                [&tag.to_le_bytes()[..], &pattern(tag, tag as usize % 1000)]
                    .concat()
                    .into(),
            );
        }
        while !self.writers[&id].done && !self.pauses(id, true, now) {
            let half = self.writers.get_mut(&id).unwrap();
            let end = half.reset_at.unwrap_or(half.data.len());
            if half.reset_at == Some(half.at) && (half.fin_written || end < half.data.len()) {
                // The stream may have ended in the meantime.
                _ = side.stream_shutdown(id, Shutdown::Write, CODE);
                half.done = true;
            }
            if half.done || half.fin_written {
                return;
            }
            let most = self
                .rng
                .pick(&[10, 2000, 20_000, usize::MAX - 1])
                .min(end - half.at);
            let len = self.rng.index(most + 1).max(self.rng.index(2) * most);
            let mut chunk = half.data.slice(half.at..half.at + len);
            let fin = half.at + len == half.data.len() && self.rng.chance(0.7);
            let result = match self.rng.chance(0.5) {
                true => side.stream_send(id, &chunk, fin),
                false => side.stream_send_shared(id, &mut chunk, fin),
            };
            let written = match result {
                Ok(written) => written,
                // The event that says so is on its way.
                Err(WriteError::Stopped(CODE) | WriteError::UnknownStream)
                    if half.stop_at.is_some() =>
                {
                    return;
                }
                Err(error) => panic!("write {id}: {error}, {half:?}"),
            };
            half.at += written.len;
            half.fin_written = written.fin;
            if written.len < len {
                return;
            }
        }
    }

    fn read(&mut self, id: StreamId, side: &mut Side<'_>, now: Instant) {
        assert!(self.readers.contains_key(&id), "{id} has no receiving half");
        while !self.readers[&id].done && !self.pauses(id, false, now) {
            let half = self.readers.get_mut(&id).unwrap();
            if half.stop_at.is_some_and(|stop_at| half.at >= stop_at) {
                side.stream_shutdown(id, Shutdown::Read, CODE).unwrap();
                half.done = true;
                return;
            }
            let peek = match side.conn.stream_peek(id, side.bufs) {
                Ok(peek) => peek,
                Err(ReadError::Reset(CODE)) if half.reset_at.is_some() => return half.done = true,
                Err(error) => panic!("read {id}: {error}, {half:?}"),
            };
            let (rest, available, fin) = (&half.data[half.at..], peek.data.len(), peek.fin);
            assert!(rest.starts_with(peek.data), "wrong bytes in {id}: {half:?}");
            assert!(
                !fin || available == rest.len(),
                "{id} ended early: {half:?}"
            );
            if available == 0 {
                half.done = fin;
                return;
            }
            let wanted = available + 1 + self.rng.index(5000);
            if !fin && self.rng.chance(0.05) && side.stream_want(id, wanted).is_ok() {
                return;
            }
            let len = (1 + self.rng.index(available)).max(self.rng.index(2) * available);
            match self.rng.index(4) {
                0 => {
                    let mut out = vec![0; len];
                    let read = side.conn.stream_recv(id, &mut out, side.bufs).unwrap();
                    assert!(out == rest[..len] && read.fin == (fin && len == available));
                }
                1 => assert!(side.conn.stream_take(id, len, side.bufs).unwrap() == rest[..len]),
                _ => side.consume(id, len).unwrap(),
            }
            half.at += len;
            half.done = fin && len == available;
        }
    }
}
