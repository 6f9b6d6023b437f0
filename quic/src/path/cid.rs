//! The connection IDs that each end has issued to the other (RFC 9000 section 5.1).

use std::sync::Arc;

use super::issuer::Issuer;
use crate::base::error::{Fault, TransportCode};
use crate::base::id::{ConnectionId, ResetToken};
use crate::base::ranges::RangeSet;
use crate::outgoing::{Payload, Record};
use crate::wire::frame::{Frame, NewConnectionId};
use crate::wire::order::Order;

/// How many IDs we keep issued, and how many of the peer's we store.
pub(crate) const ACTIVE_ID_LIMIT: u64 = 4;

/// Retirements that may be unacknowledged at once.
const MAX_RETIRING: usize = 32;

#[derive(Debug)]
struct LocalId {
    sequence: u64,
    id: ConnectionId,
    unsent: bool,
}

/// The IDs by which the peer reaches us.
#[derive(Debug)]
pub(crate) struct LocalIds {
    pub(crate) issuer: Arc<Issuer>,
    active: Vec<LocalId>,
    next_sequence: u64,
    /// How many to keep issued. Zero until the handshake is done.
    target: usize,
    has_unsent: bool,
    /// The set has changed since the endpoint last looked.
    pub(crate) changed: bool,
}

impl LocalIds {
    pub(crate) fn starting_with(issuer: Arc<Issuer>, id: ConnectionId) -> Self {
        let active = vec![LocalId {
            sequence: 0,
            id,
            unsent: false,
        }];
        Self {
            issuer,
            active,
            next_sequence: 1,
            target: 0,
            has_unsent: false,
            changed: true,
        }
    }

    /// Issues an ID that reaches the peer in the handshake, not in a frame.
    pub(crate) fn issue(&mut self) -> ConnectionId {
        let id = self.issuer.new_id();
        self.active.push(LocalId {
            sequence: self.next_sequence,
            id,
            unsent: false,
        });
        self.next_sequence += 1;
        self.changed = true;
        id
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ConnectionId> {
        self.active.iter().map(|local| local.id)
    }

    pub(crate) fn numbered(&self) -> impl Iterator<Item = (u64, ConnectionId)> {
        self.active.iter().map(|local| (local.sequence, local.id))
    }

    /// Starts to keep the peer supplied, up to its limit.
    pub(crate) fn supply(&mut self, peer_limit: u64) {
        self.target = peer_limit.min(ACTIVE_ID_LIMIT) as usize;
        self.has_unsent = true;
    }

    /// `carried_by` is the destination ID of the packet that held the frame.
    pub(crate) fn on_retire(&mut self, sequence: u64, carried_by: &[u8]) -> Result<(), Fault> {
        if sequence >= self.next_sequence {
            return Err(Fault::violation(
                "retirement of a connection ID that was never issued",
            ));
        }
        if let Some(at) = self
            .active
            .iter()
            .position(|local| local.sequence == sequence)
        {
            if *self.active[at].id == *carried_by {
                return Err(Fault::violation("a packet retires its own connection ID"));
            }
            self.active.remove(at);
            (self.changed, self.has_unsent) = (true, true);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn has_frames(&self) -> bool {
        self.has_unsent
    }

    pub(crate) fn write_frames<O: Order>(&mut self, payload: &mut Payload<'_, O>) {
        let known = self.active.len();
        while self.active.len() < self.target {
            self.issue();
        }
        self.active[known..]
            .iter_mut()
            .for_each(|local| local.unsent = true);
        for local in self.active.iter_mut().filter(|local| local.unsent) {
            let LocalId { sequence, id, .. } = *local;
            let frame = NewConnectionId {
                sequence,
                retire_prior_to: 0,
                id,
                reset_token: self.issuer.reset_token(&id),
            };
            local.unsent = !payload.put_tracked(
                Frame::NewConnectionId(frame),
                Record::NewConnectionId(sequence),
            );
        }
        self.has_unsent = self.active.iter().any(|local| local.unsent);
    }

    pub(crate) fn on_lost(&mut self, sequence: u64) {
        if let Some(local) = self
            .active
            .iter_mut()
            .find(|local| local.sequence == sequence)
        {
            (local.unsent, self.has_unsent) = (true, true);
        }
    }
}

/// One of the IDs by which we reach the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RemoteId {
    pub(crate) sequence: u64,
    pub(crate) id: ConnectionId,
    pub(crate) reset_token: Option<ResetToken>,
}

/// The peer's IDs that no path uses, and those being retired.
#[derive(Debug, Default)]
pub(crate) struct RemoteIds {
    spare: Vec<RemoteId>,
    /// Every sequence number received, so that a repeat does not revive an ID.
    seen: RangeSet,
    retire_prior_to: u64,
    /// With whether the frame has yet to be sent.
    retiring: Vec<(u64, bool)>,
}

impl RemoteIds {
    pub(crate) fn spare(&self) -> impl Iterator<Item = RemoteId> {
        self.spare.iter().copied()
    }

    pub(crate) fn take_spare(&mut self) -> Option<RemoteId> {
        (!self.spare.is_empty()).then(|| self.spare.remove(0))
    }

    pub(crate) fn must_retire(&self, id: &RemoteId) -> bool {
        id.sequence < self.retire_prior_to
    }

    pub(crate) fn retire(&mut self, sequence: u64) {
        self.retiring.push((sequence, true));
    }

    /// Stores a new ID. The caller then moves paths off retired ones and calls [`Self::check_limits`].
    pub(crate) fn on_new(
        &mut self,
        new: NewConnectionId,
        in_use: impl Iterator<Item = RemoteId>,
    ) -> Result<(), Fault> {
        let id = RemoteId {
            sequence: new.sequence,
            id: new.id,
            reset_token: Some(new.reset_token),
        };
        let mut known = in_use.chain(self.spare.iter().copied());
        if known.any(|old| (old.sequence == id.sequence) != (old.id == id.id)) {
            return Err(Fault::violation(
                "a connection ID and its sequence number do not match an earlier frame",
            ));
        }
        if new.sequence > 0 && !self.seen.contains(new.sequence) {
            self.seen.insert(new.sequence..new.sequence + 1);
            self.spare.insert(
                self.spare.partition_point(|old| old.sequence < id.sequence),
                id,
            );
        }
        self.retire_prior_to = self.retire_prior_to.max(new.retire_prior_to);
        let retired = self
            .spare
            .partition_point(|old| old.sequence < self.retire_prior_to);
        self.retiring
            .extend(self.spare.drain(..retired).map(|old| (old.sequence, true)));
        Ok(())
    }

    pub(crate) fn check_limits(&self, in_use: usize) -> Result<(), Fault> {
        let reason = if (in_use + self.spare.len()) as u64 > ACTIVE_ID_LIMIT {
            "more connection IDs than the advertised limit"
        } else if self.retiring.len() > MAX_RETIRING || self.seen.len() > MAX_RETIRING {
            "connection IDs are replaced faster than they can be retired"
        } else {
            return Ok(());
        };
        Err(Fault::new(TransportCode::CONNECTION_ID_LIMIT_ERROR, reason))
    }

    #[inline]
    pub(crate) fn has_frames(&self) -> bool {
        self.retiring.iter().any(|retiring| retiring.1)
    }

    pub(crate) fn write_frames<O: Order>(&mut self, payload: &mut Payload<'_, O>) {
        for (sequence, unsent) in self.retiring.iter_mut().filter(|retiring| retiring.1) {
            *unsent = !payload.put_tracked(
                Frame::RetireConnectionId(*sequence),
                Record::RetireConnectionId(*sequence),
            );
        }
    }

    pub(crate) fn on_retire_acked(&mut self, sequence: u64) {
        self.retiring.retain(|retiring| retiring.0 != sequence);
    }

    pub(crate) fn on_retire_lost(&mut self, sequence: u64) {
        self.retiring
            .iter_mut()
            .filter(|retiring| retiring.0 == sequence)
            .for_each(|retiring| retiring.1 = true);
    }
}
