//! A client's first flight, recorded so that a test can send it again or change it.

use std::ops::Range;
use std::time::{Instant, SystemTime};

use revquic::{Addrs, AppRecvBufMap, Config, Endpoint, RecvInfo, Version};
use revquic_fs0rtt::{CIPHERTEXT_LEN, KeyRecord, Verdict};
use revquic_sim::script::{Frame, Level, Packet, Voice, kind};
use revquic_sim::{CLIENT_ADDR, Datagram, KeyLog, Role, SERVER_ADDR};

use crate::net::{Net, ask, first_stream, question};

#[derive(Clone)]
pub struct Flight {
    version: Version,
    pub initials: Vec<Vec<u8>>,
    pub early: Vec<Vec<u8>>,
}

impl Flight {
    /// Starts a connection of `net`, and keeps its first flight from being delivered.
    pub fn capture(net: &mut Net, record: &KeyRecord) -> Self {
        net.start(Some(record), None);
        let now = net.sim.now();
        let drain = |net: &mut Net| -> Vec<_> {
            let mut room = [0; 1500];
            let next = || {
                let sent = net.conn().send(&mut room, now).unwrap()?;
                Some(room[..sent.len].to_vec())
            };
            std::iter::from_fn(next).collect()
        };
        let initials = drain(net);
        ask(net.conn());
        Self {
            version: record.version(),
            initials,
            early: drain(net),
        }
    }

    pub fn datagrams(&self) -> impl Iterator<Item = Vec<u8>> {
        self.initials.iter().chain(&self.early).cloned()
    }

    /// Has it arrive from the client's address, or as many ports above that.
    pub fn inject(&self, net: &mut Net, port_offset: u16) {
        let from = (CLIENT_ADDR.ip(), CLIENT_ADDR.port() + port_offset).into();
        for bytes in self.datagrams() {
            net.sim.inject(Datagram::new(from, SERVER_ADDR, bytes));
        }
    }

    pub fn feed(&self, endpoint: &mut Endpoint, bufs: &mut AppRecvBufMap) {
        let info = RecvInfo::new(Addrs::new(SERVER_ADDR, CLIENT_ADDR));
        for mut bytes in self.datagrams() {
            endpoint.recv(&mut bytes, bufs, info, Instant::now());
        }
    }

    /// A new endpoint's verdict, and whether it could read the question.
    pub fn show_to(&self, config: &Config) -> (Option<Verdict>, bool) {
        let mut endpoint = Endpoint::new(config.clone(), Instant::now(), SystemTime::now());
        let mut bufs = AppRecvBufMap::default();
        self.feed(&mut endpoint, &mut bufs);
        result(&mut endpoint, &bufs)
    }

    fn open(&self) -> (Voice, Vec<u8>) {
        let first = &self.initials[0];
        let dcid = &first[6..][..first[5].into()];
        let mut voice = Voice::new(self.version, Role::Client, dcid, KeyLog::default());
        let mut hello = Vec::new();
        for datagram in &self.initials {
            let packets = voice.open(datagram, SERVER_ADDR).unwrap();
            let frames = packets.into_iter().flat_map(|packet| packet.frames);
            for frame in frames.filter(|frame| frame.ints[0] == kind::CRYPTO) {
                assert_eq!(frame.ints[1], hello.len() as u64);
                hello.extend(&frame.strings[0]);
            }
        }
        (voice, hello)
    }

    pub fn hello(&self) -> Vec<u8> {
        self.open().1
    }

    /// The same 0-RTT packets and connection IDs, behind a changed ClientHello.
    pub fn with_hello(&self, edit: impl FnOnce(&mut [u8])) -> Self {
        let (mut voice, mut hello) = self.open();
        edit(&mut hello);
        let pieces = (0..).step_by(1000).zip(hello.chunks(1000));
        let seal =
            |(at, piece)| voice.seal(&Packet::new(Level::Initial, &[Frame::crypto(at, piece)]));
        Self {
            initials: pieces.map(seal).collect(),
            ..self.clone()
        }
    }
}

/// The verdict of an endpoint's only connection, and whether that has the question.
pub fn result(endpoint: &mut Endpoint, bufs: &AppRecvBufMap) -> (Option<Verdict>, bool) {
    let handle = endpoint.handles().next().unwrap();
    let conn = endpoint.get_mut(handle).unwrap();
    let peek = conn.stream_peek(first_stream(conn), bufs);
    assert!(peek.as_ref().is_err() || peek.as_ref().unwrap().data == question());
    (conn.early_key_verdict(), peek.is_ok())
}

/// Where the value of a hello's extension is.
pub fn extension(hello: &[u8], wanted: usize) -> Range<usize> {
    let pair = |at: usize| usize::from(u16::from_be_bytes([hello[at], hello[at + 1]]));
    // The header, version and random; then an empty session ID, suites and one compression method.
    let mut at = 39 + 2 + pair(39) + 2 + 2;
    while pair(at) != wanted {
        at += 4 + pair(at + 2);
    }
    at + 4..at + 4 + pair(at + 2)
}

/// Where the ciphertext is: behind the key's ID, the record's digest and the suite.
pub fn ciphertext(hello: &[u8], record: &KeyRecord) -> Range<usize> {
    let id = record.public_key().id();
    let start = hello.windows(16).position(|bytes| bytes == id).unwrap() + 16 + 32 + 2;
    start..start + CIPHERTEXT_LEN
}
