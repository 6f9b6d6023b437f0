//! Network paths, and the connection IDs and tokens that go with them.
//!
//! Data travels on one path. Up to two others are kept for a while: the last validated one, to
//! fall back on, and one that either end is probing.

pub(crate) mod cid;
pub(crate) mod issuer;
pub(crate) mod token;
mod validate;

use std::net::SocketAddr;
use std::time::Instant;

pub(crate) use validate::Path;

use self::cid::{RemoteId, RemoteIds};
use crate::base::addr::Addrs;
use crate::base::earliest;
use crate::base::error::Fault;
use crate::base::id::ResetToken;
use crate::wire::frame::NewConnectionId;

const MAX_PATHS: usize = 3;

/// Equality that ignores flow labels and IPv4 mapping, which vary with the socket API.
pub(crate) fn same_address(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && a.ip().to_canonical() == b.ip().to_canonical()
}

#[derive(Debug)]
pub(crate) struct Paths {
    /// The active path, then the others from the most recently active.
    list: Vec<Path>,
    /// The peer's address in the handshake.
    first_remote: SocketAddr,
    pub(crate) ids: RemoteIds,
    /// The reset tokens in use have changed since the endpoint last looked.
    pub(crate) changed: bool,
}

impl Paths {
    pub(crate) fn new(first: Path) -> Self {
        Self {
            first_remote: first.addrs.remote,
            list: vec![first],
            ids: RemoteIds::default(),
            changed: false,
        }
    }

    #[inline]
    pub(crate) fn active(&self) -> &Path {
        &self.list[0]
    }

    #[inline]
    pub(crate) fn active_mut(&mut self) -> &mut Path {
        &mut self.list[0]
    }

    #[inline]
    pub(crate) fn all(&self) -> &[Path] {
        &self.list
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: usize) -> &mut Path {
        &mut self.list[index]
    }

    /// The path with exactly these ends.
    #[inline]
    pub(crate) fn find(&self, addrs: &Addrs) -> Option<usize> {
        let matches = |known: &Addrs| {
            known == addrs
                || (same_address(known.remote, addrs.remote)
                    && same_address(known.local, addrs.local))
        };
        self.list.iter().position(|path| matches(&path.addrs))
    }

    /// The path to this server. A client may have named its own end by a wildcard.
    ///
    /// A server stays at its first address until it has validated the path from its preferred
    /// one, however long that takes, so what comes from there is always welcome.
    #[inline]
    pub(crate) fn find_server(&self, addrs: &Addrs) -> Option<usize> {
        self.find(addrs).or_else(|| {
            let to_server = self
                .list
                .iter()
                .enumerate()
                .filter(|(_, path)| same_address(path.addrs.remote, addrs.remote));
            to_server
                .min_by_key(|(_, path)| path.addrs.local.port() != addrs.local.port())
                .map(|(index, _)| index)
                .or(same_address(self.first_remote, addrs.remote).then_some(0))
        })
    }

    /// Names the one path, if any, that the connection moves to once it is validated.
    pub(crate) fn prefer(&mut self, wanted: Option<usize>) {
        for (index, path) in self.list.iter_mut().enumerate() {
            path.preferred = Some(index) == wanted;
        }
    }

    /// The validated path to return to if the active one fails.
    fn fallback(&self) -> Option<usize> {
        self.list
            .iter()
            .position(|path| path.validated)
            .filter(|&index| index > 0)
    }

    /// An ID that no path has used. A peer without IDs has only the empty one.
    pub(crate) fn fresh_id(&mut self) -> Option<RemoteId> {
        let current = self.active().remote_id;
        if current.id.is_empty() {
            Some(current)
        } else {
            self.ids.take_spare()
        }
    }

    /// Adds an inactive path and returns its index.
    pub(crate) fn add(&mut self, mut path: Path, expires_at: Instant) -> usize {
        path.expires_at = Some(expires_at);
        self.list.push(path);
        if self.list.len() > MAX_PATHS {
            self.remove(if self.fallback() == Some(MAX_PATHS - 1) {
                1
            } else {
                MAX_PATHS - 1
            });
        }
        self.changed = true;
        self.list.len() - 1
    }

    fn remove(&mut self, index: usize) {
        let old = self.list.remove(index).remote_id;
        self.release_id(old);
    }

    /// Retires an ID unless a path still uses it.
    fn release_id(&mut self, old: RemoteId) {
        if self
            .list
            .iter()
            .all(|path| path.remote_id.sequence != old.sequence)
        {
            self.ids.retire(old.sequence);
        }
        self.changed = true;
    }

    pub(crate) fn replace_id(&mut self, index: usize, id: RemoteId) {
        let old = std::mem::replace(&mut self.list[index].remote_id, id);
        self.release_id(old);
    }

    /// Makes a path the active one. The one it replaces is kept until `expires_at`.
    pub(crate) fn activate(&mut self, index: usize, expires_at: Instant) {
        self.list[0].expires_at = Some(expires_at);
        self.list[..=index].rotate_right(1);
        (self.list[0].expires_at, self.list[0].preferred) = (None, false);
    }

    pub(crate) fn on_new_id(&mut self, new: NewConnectionId) -> Result<(), Fault> {
        if self.active().remote_id.id.is_empty() {
            return Err(Fault::violation(
                "NEW_CONNECTION_ID from a peer that uses none",
            ));
        }
        self.ids
            .on_new(new, self.list.iter().map(|path| path.remote_id))?;
        for index in 0..self.list.len() {
            if self.ids.must_retire(&self.list[index].remote_id) {
                let id = self.ids.take_spare().unwrap_or(self.active().remote_id);
                self.replace_id(index, id);
            }
        }
        let is_first_user = |&(index, path): &(usize, &Path)| {
            self.list[..index]
                .iter()
                .all(|other| other.remote_id != path.remote_id)
        };
        self.ids
            .check_limits(self.list.iter().enumerate().filter(is_first_user).count())
    }

    /// The tokens of the IDs in use, the only ones that a reset may carry, each with its sender.
    pub(crate) fn reset_tokens(&self) -> impl Iterator<Item = (ResetToken, SocketAddr)> {
        self.list
            .iter()
            .filter_map(|path| Some((path.remote_id.reset_token?, path.addrs.remote)))
    }

    /// Returns the path that the response validates.
    pub(crate) fn on_response(&mut self, data: [u8; 8], now: Instant) -> Option<usize> {
        self.list
            .iter_mut()
            .position(|path| path.on_response(data, now))
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let fallback = self.fallback();
        self.list
            .iter()
            .enumerate()
            .fold(None, |soonest, (index, path)| {
                earliest(
                    earliest(soonest, path.deadline()),
                    path.expires_at.filter(|_| Some(index) != fallback),
                )
            })
    }

    pub(crate) fn on_timeout(&mut self, now: Instant) {
        let gave_up = self.list[0].on_timeout(now);
        if gave_up && let Some(fallback) = self.fallback() {
            self.activate(fallback, now);
        }
        for index in (1..self.list.len()).rev() {
            self.list[index].on_timeout(now);
            if self.list[index].expires_at.is_some_and(|at| at <= now)
                && self.fallback() != Some(index)
            {
                self.remove(index);
            }
        }
    }
}
