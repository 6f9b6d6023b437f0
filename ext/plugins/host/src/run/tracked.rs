//! Sent frames whose fate a plugin wants to know.

use std::collections::VecDeque;

use pluginop_common::quic::Frame;

/// Beyond this the oldest is forgotten. Some never get a fate, such as an ACK that went alone.
const MAX_FRAMES: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) kind: u64,
    pub(super) frame: Frame,
    pub(super) by_plugin: bool,
}

#[derive(Default)]
pub(super) struct Tracked {
    first_token: u64,
    frames: VecDeque<Option<Sent>>,
}

impl Tracked {
    pub(super) fn next_token(&self) -> u64 {
        self.first_token + self.frames.len() as u64
    }

    pub(super) fn push(&mut self, sent: Sent) -> u64 {
        if self.frames.len() == MAX_FRAMES {
            self.drop_first();
        }
        self.frames.push_back(Some(sent));
        self.next_token() - 1
    }

    pub(super) fn take(&mut self, token: u64) -> Option<Sent> {
        let index = usize::try_from(token.checked_sub(self.first_token)?).ok()?;
        let sent = self.frames.get_mut(index)?.take();
        while self.frames.front().is_some_and(Option::is_none) {
            self.drop_first();
        }
        sent
    }

    fn drop_first(&mut self) {
        self.frames.pop_front();
        self.first_token += 1;
    }
}
