//! Reading what a [`Pair`] has sent.

use std::time::Instant;

use revquic::Version;

use crate::script::{Frame, Level, Voice, kind, varint};
use crate::{CLIENT_ADDR, Pair, Role};

/// A 1-RTT packet as it crossed the link.
#[derive(Clone, Debug)]
pub struct Sent {
    /// When it left.
    pub at: Instant,
    /// Who sent it.
    pub from: Role,
    /// The size of its datagram.
    pub len: usize,
    /// Its frames in reading order, without padding. In a standard packet, a frame of an unknown
    /// type takes all the rest.
    pub frames: Vec<Frame>,
}

impl Sent {
    /// Its frames of a built-in type.
    pub fn frames_of(&self, kind: u64) -> impl Iterator<Item = &Frame> {
        self.frames
            .iter()
            .filter(move |frame| frame.ints[0] == kind)
    }

    /// The bytes after the type of a frame that an extension sent, in either format.
    pub fn extension_frame(&self, kind: u64) -> Option<&[u8]> {
        let enveloped = self
            .frames_of(kind::ENVELOPE)
            .map(|frame| &frame.strings[0]);
        let bare = self.frames_of(kind).map(|frame| &frame.strings[0][..]);
        let prefix = varint(kind, false);
        let enveloped = enveloped.filter_map(|bytes| bytes.strip_prefix(&prefix[..]));
        enveloped.chain(bare).next()
    }
}

/// Decrypts the packets of a pair's connection.
pub struct Wiretap {
    version: Version,
    voices: Vec<Voice>,
}

impl Wiretap {
    /// Starts to record. The connection must not have sent anything yet.
    pub fn new(pair: &mut Pair) -> Self {
        pair.record();
        Self {
            version: pair.client().version(),
            voices: Vec::new(),
        }
    }

    /// The 1-RTT packets since the last call.
    #[track_caller]
    pub fn take(&mut self, pair: &mut Pair) -> Vec<Sent> {
        let (mut packets, recording) = (Vec::new(), pair.take_recording());
        pair.record();
        for (at, datagram) in recording {
            if self.voices.is_empty() {
                let id = &datagram.bytes[6..][..usize::from(datagram.bytes[5])];
                let voice = |role| Voice::new(self.version, role, id, pair.key_log.clone());
                self.voices = Role::BOTH.map(voice).into();
            }
            let index = usize::from(datagram.from != CLIENT_ADDR);
            let opened = self.voices[index].open(&datagram.bytes, datagram.to);
            let opened = opened.expect("a datagram of the tapped connection");
            let short = opened
                .into_iter()
                .filter(|each| each.level == Level::OneRtt);
            packets.extend(short.map(|packet| Sent {
                at,
                from: Role::BOTH[index],
                len: datagram.bytes.len(),
                frames: packet.frames,
            }));
        }
        packets
    }
}
