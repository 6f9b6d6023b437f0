//! The control frames of streams: new limits, complaints about old ones, resets and stops.
//!
//! A signal only says that a frame is due. Its contents are worked out when it is written, so a
//! lost frame is replaced by a current one, or by none if it no longer matters.

use std::time::{Duration, Instant};

use super::receive::{RecvHalf, RecvState};
use super::{Notice, Stream, Streams};
use crate::base::id::StreamKind;
use crate::base::slab::Key;
use crate::buffer::map::AppRecvBufMap;
use crate::event::Event;
use crate::outgoing::{LimitSignal, Payload, Record, StreamSignal};
use crate::wire::frame::Frame;
use crate::wire::order::Order;

/// The longest frame written here: RESET_STREAM with three 8-byte fields.
const LONGEST_FRAME: usize = 25;

impl RecvHalf {
    pub(super) fn takes_credit(&self) -> bool {
        self.state == RecvState::Open && self.final_size.is_none()
    }
}

impl Streams {
    pub(crate) fn signal(&mut self, signal: LimitSignal) {
        if !self.signals.contains(&signal) {
            self.signals.push(signal);
        }
    }

    pub(crate) fn signal_stream(&mut self, key: Key, signal: StreamSignal) {
        if let Some(stream) = self.table.slots.get_mut(key) {
            if stream.signals == 0 {
                self.signalling.push_back(key);
            }
            stream.signals |= signal as u8;
        }
    }

    #[inline]
    pub(crate) fn has_signals(&self) -> bool {
        !self.signals.is_empty() || !self.signalling.is_empty()
    }

    /// Queues new limits for the connection and for one stream, if they are due.
    #[inline]
    pub(super) fn check_credit(&mut self, key: Key) {
        if self.credit.is_due(self.consumed) {
            self.signal(LimitSignal::MaxData);
        }
        if let Some(Stream {
            recv: Some(recv), ..
        }) = self.table.slots.get(key)
            && recv.takes_credit()
            && recv.credit.is_due(recv.buffer.read())
        {
            self.signal_stream(key, StreamSignal::MaxData);
        }
    }

    pub(crate) fn on_data_blocked(&mut self, limit: u64) {
        if limit == self.credit.limit && self.consumed + self.credit.window > limit {
            self.signal(LimitSignal::MaxData);
        }
    }

    pub(super) fn stream_limit_due(&self, kind: StreamKind) -> u64 {
        (self.theirs_closed[kind as usize] + self.settings.max_streams[kind as usize])
            .min(self.numbering.max_count())
    }

    /// More streams are granted once the peer has fewer left than we could add.
    pub(super) fn check_stream_credit(&mut self, kind: StreamKind) {
        let count = self.theirs[kind as usize];
        let gain = self.stream_limit_due(kind).saturating_sub(count.limit);
        if gain > 0
            && (gain >= count.limit - count.opened
                || gain >= self.settings.max_streams[kind as usize] / 4)
        {
            self.signal(LimitSignal::MaxStreams(kind));
        }
    }

    pub(crate) fn on_max_streams(&mut self, kind: StreamKind, limit: u64) {
        let count = &mut self.ours[kind as usize];
        if limit > count.limit {
            count.limit = limit;
            if std::mem::take(&mut self.wanted[kind as usize]) {
                self.notify(Notice::Other(Event::StreamsAvailable(kind)));
            }
        }
    }

    /// Grows the connection's window to `window` if the budget allows.
    pub(super) fn widen_connection(&mut self, window: u64, requested: bool) -> bool {
        let cost = AppRecvBufMap::cost(window.saturating_sub(self.credit.window), 0);
        let granted = cost == 0
            || self
                .account
                .as_mut()
                .is_none_or(|account| account.grow(cost, requested));
        if granted {
            self.credit.window = self.credit.window.max(window);
        }
        granted
    }

    pub(crate) fn write_signals<O: Order>(
        &mut self,
        payload: &mut Payload<'_, O>,
        now: Instant,
        rtt: Duration,
    ) {
        while let Some(&key) = self.signalling.front() {
            for signal in [
                StreamSignal::Reset,
                StreamSignal::Stop,
                StreamSignal::MaxData,
                StreamSignal::Blocked,
            ] {
                let Some(stream) = self
                    .table
                    .slots
                    .get_mut(key)
                    .filter(|stream| stream.signals & signal as u8 != 0)
                else {
                    continue;
                };
                if payload.writer.room() < LONGEST_FRAME {
                    return;
                }
                stream.signals &= !(signal as u8);
                if let Some(frame) = self.stream_frame(key, signal, now, rtt) {
                    payload.put_tracked(frame, Record::Stream(key, signal));
                }
            }
            self.signalling.pop_front();
        }
        while payload.writer.room() >= LONGEST_FRAME
            && let Some(signal) = self.signals.pop()
        {
            if let Some(frame) = self.limit_frame(signal, now, rtt) {
                payload.put_tracked(frame, Record::Limit(signal));
            }
        }
    }

    fn stream_frame(
        &mut self,
        key: Key,
        signal: StreamSignal,
        now: Instant,
        rtt: Duration,
    ) -> Option<Frame<'static>> {
        let Stream { id, recv, send, .. } = self.table.slots.get_mut(key)?;
        let id = *id;
        match signal {
            StreamSignal::Reset => {
                send.as_ref()?
                    .reset
                    .map(|(code, final_size)| Frame::ResetStream {
                        id,
                        code,
                        final_size,
                    })
            }
            StreamSignal::Stop => match recv.as_ref()?.state {
                RecvState::Stopped(code) => Some(Frame::StopSending { id, code }),
                _ => None,
            },
            StreamSignal::Blocked => {
                let send = send
                    .as_ref()
                    .filter(|send| send.reset.is_none() && send.buffer.written() == send.limit)?;
                Some(Frame::StreamDataBlocked {
                    id,
                    limit: send.limit,
                })
            }
            StreamSignal::MaxData => {
                let recv = recv.as_ref().filter(|recv| recv.takes_credit())?;
                let (read, mut window) = (recv.buffer.read(), recv.credit.window);
                if recv.credit.is_too_small(read, now, rtt) {
                    let doubled = (2 * window).min(self.settings.stream_window.max);
                    // One stream must not be able to take all of the connection's credit.
                    if self.widen_connection(
                        (doubled + doubled / 2).min(self.settings.connection_window.max),
                        false,
                    ) {
                        window = doubled.min(self.credit.window).max(window);
                        self.check_credit(Key::NONE);
                    }
                }
                let credit = &mut self.table.slots.get_mut(key)?.recv.as_mut()?.credit;
                credit.window = window;
                Some(Frame::MaxStreamData {
                    id,
                    limit: credit.raise(read, now),
                })
            }
        }
    }

    fn limit_frame(
        &mut self,
        signal: LimitSignal,
        now: Instant,
        rtt: Duration,
    ) -> Option<Frame<'static>> {
        match signal {
            LimitSignal::MaxData => {
                if self.credit.is_too_small(self.consumed, now, rtt) {
                    self.widen_connection(
                        (2 * self.credit.window).min(self.settings.connection_window.max),
                        false,
                    );
                }
                Some(Frame::MaxData(self.credit.raise(self.consumed, now)))
            }
            LimitSignal::Blocked => {
                (self.written == self.send_limit).then_some(Frame::DataBlocked(self.send_limit))
            }
            LimitSignal::MaxStreams(kind) => {
                let limit = self.stream_limit_due(kind);
                self.theirs[kind as usize].limit = limit;
                Some(Frame::MaxStreams { kind, limit })
            }
            LimitSignal::StreamsBlocked(kind) => {
                self.wanted[kind as usize].then_some(Frame::StreamsBlocked {
                    kind,
                    limit: self.ours[kind as usize].limit,
                })
            }
        }
    }

    pub(crate) fn on_signal_acked(&mut self, key: Key, signal: StreamSignal) {
        if signal == StreamSignal::Reset
            && let Some(stream) = self.table.slots.get_mut(key)
        {
            stream.send = None;
            self.collect(key);
        }
    }
}
