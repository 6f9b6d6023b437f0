//! Moving a connection to another path (RFC 9000 section 9).

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use super::Connection;
use crate::base::addr::Addrs;
use crate::base::error::MigrateError;
use crate::base::id::ConnectionId;
use crate::base::{MIN_DATAGRAM, Side};
use crate::event::Event;
use crate::path::{Path, same_address};
use crate::wire::params::PreferredAddress;

/// The unspecified address fails too, since sending to it reaches the sender's own machine.
fn is_one_host(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    !ip.is_unspecified() && !ip.is_multicast() && ip != Ipv4Addr::BROADCAST
}

/// From 0 for this machine, through its link and a private network, to 3 for the Internet.
fn distance(address: SocketAddr) -> u8 {
    match address.ip().to_canonical() {
        ip if ip.is_loopback() => 0,
        IpAddr::V4(ip) if ip.is_link_local() => 1,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => 1,
        IpAddr::V4(ip) if ip.is_private() => 2,
        IpAddr::V6(ip) if ip.is_unique_local() => 2,
        _ => 3,
    }
}

impl Connection {
    /// Whether a kernel would have let a packet with these addresses in.
    #[cfg(feature = "offload")]
    pub(super) fn is_plausible(&self, addrs: &Addrs) -> bool {
        let is_own = |remote: SocketAddr| {
            distance(remote) == 0 || remote.ip().to_canonical() == addrs.local.ip().to_canonical()
        };
        is_one_host(addrs.remote) && (!is_own(addrs.remote) || is_own(self.path().remote))
    }

    /// Moves a client to another local address, under a new connection ID.
    ///
    /// Packets leave from there at once. [`Event::PathChanged`] follows when the server has
    /// answered; if it does not, the connection returns to the old address.
    pub fn migrate(&mut self, local: SocketAddr, now: Instant) -> Result<(), MigrateError> {
        let addrs = Addrs::new(local, self.path().remote);
        if self.side != Side::Client {
            return Err(MigrateError::NotAClient);
        } else if !self.is_confirmed() {
            return Err(MigrateError::NotConfirmed);
        } else if self.peer.forbids_migration {
            return Err(MigrateError::Disabled);
        }
        let index = match self.paths.find(&addrs) {
            Some(index) => index,
            None => {
                let id = self.paths.fresh_id().ok_or(MigrateError::NoConnectionId)?;
                self.add_path(Path::new(addrs, id, false), now)
            }
        };
        self.switch_path(index, now);
        Ok(())
    }

    /// Starts to address the peer by a connection ID that has not been used before.
    pub fn rotate_connection_id(&mut self) -> Result<(), MigrateError> {
        if !self.is_confirmed() {
            return Err(MigrateError::NotConfirmed);
        }
        let id = self
            .paths
            .ids
            .take_spare()
            .ok_or(MigrateError::NoConnectionId)?;
        self.paths.replace_id(0, id);
        Ok(())
    }

    /// Whether the amplification limit keeps us from sending a datagram.
    #[inline]
    pub(super) fn is_silenced(&self) -> bool {
        self.paths.active().budget() < MIN_DATAGRAM
    }

    /// The largest datagram that the active path is known to carry.
    #[inline]
    pub(super) fn packet_size_limit(&self) -> usize {
        if self.established && self.paths.active().validated {
            self.recovery.mtu.current().into()
        } else {
            MIN_DATAGRAM
        }
    }

    /// How long a path's validation may take (section 8.2.4).
    fn path_patience(&self) -> Duration {
        3 * self
            .recovery
            .pto()
            .max(3 * self.config.settings().recovery.initial_rtt)
    }

    fn add_path(&mut self, path: Path, now: Instant) -> usize {
        let index = self.paths.add(path, now + self.path_patience());
        self.validate_path(index, now);
        index
    }

    fn validate_path(&mut self, index: usize, now: Instant) {
        let give_up_at = now + self.path_patience();
        self.paths
            .get_mut(index)
            .validate(self.recovery.pto(), give_up_at);
    }

    fn switch_path(&mut self, index: usize, now: Instant) {
        if index == 0 {
            return;
        }
        if self.paths.active().validated {
            self.paths.active_mut().rtt = Some(self.recovery.rtt.smoothed);
            // If the move was forged, the answer to this brings the connection back (section 9.3.3).
            if self.side == Side::Server {
                self.validate_path(0, now);
            }
        }
        self.paths.activate(index, now + self.path_patience());
        if !self.paths.active().validated {
            self.validate_path(0, now);
        }
        // Only a packet with more than path frames makes the server follow.
        self.pending.ping |= self.side == Side::Client;
        self.settle_path(now);
    }

    /// Once the active path is validated, tells recovery and the application of a change.
    pub(super) fn settle_path(&mut self, now: Instant) {
        let Path {
            addrs,
            validated,
            rtt,
            ..
        } = *self.paths.active();
        if validated && addrs != self.settled_path {
            let hosts = |addrs: Addrs| (addrs.local.ip(), addrs.remote.ip());
            // A new port alone is a NAT at work, on the same route.
            if hosts(std::mem::replace(&mut self.settled_path, addrs)) != hosts(addrs) {
                let config = self.config.clone();
                let (recovery, mut outcomes) = self.recovery_and_outcomes();
                recovery.change_path(&config.settings().recovery, rtt, now, &mut outcomes);
            }
            self.emit(Event::PathChanged(addrs));
        }
    }

    pub(super) fn probe_preferred_address(&mut self, preferred: &PreferredAddress, now: Instant) {
        let current = self.path();
        let remote = match current.remote {
            SocketAddr::V4(_) => preferred.v4.map(SocketAddr::V4),
            SocketAddr::V6(mapped) if mapped.ip().to_ipv4_mapped().is_some() => preferred
                .v4
                .map(|v4| (v4.ip().to_ipv6_mapped(), v4.port()).into()),
            SocketAddr::V6(_) => preferred.v6.map(SocketAddr::V6),
        };
        // A server must not aim our packets at services that it cannot reach itself (section 21.5.6).
        let remote = remote.filter(|&remote| {
            !same_address(remote, current.remote)
                && is_one_host(remote)
                && distance(remote) >= distance(current.remote)
        });
        if let Some(remote) = remote
            && let Some(id) = self.paths.fresh_id()
        {
            let mut path = Path::new(Addrs::new(current.local, remote), id, false);
            path.preferred = true;
            self.add_path(path, now);
        }
    }

    pub(super) fn on_path_response(&mut self, data: [u8; 8], now: Instant) {
        match self.paths.on_response(data, now) {
            Some(index) if self.paths.all()[index].preferred => self.switch_path(index, now),
            _ => self.settle_path(now),
        }
    }

    /// The path on which a datagram arrived, if it is a known one.
    #[inline]
    pub(super) fn find_path(&self, addrs: &Addrs) -> Option<usize> {
        match self.side {
            Side::Client => self.paths.find_server(addrs),
            Side::Server => self.paths.find(addrs),
        }
    }

    /// The path of an authentic packet, which a server adds if it is new.
    pub(super) fn learn_path(
        &mut self,
        addrs: Addrs,
        dcid: &[u8],
        packet_len: usize,
        now: Instant,
    ) -> Option<usize> {
        let known = self.find_path(&addrs);
        if known.is_some() || self.side == Side::Client || !self.is_confirmed() {
            return known;
        }
        // A peer that kept its ID was moved by a NAT, and nothing is gained by changing ours.
        let is_rebinding =
            *self.addressed_as == *dcid && same_address(addrs.local, self.path().local);
        // With none to spare the old one must do: more could be asked for only over a working path.
        let fresh = if is_rebinding {
            None
        } else {
            self.paths.fresh_id()
        };
        let id = fresh.unwrap_or(self.paths.active().remote_id);
        let mut path = Path::new(addrs, id, true);
        path.received = packet_len as u64;
        Some(self.add_path(path, now))
    }

    /// The client's newest packet with more than path frames arrived on path `index`.
    /// Returns whether that is now the active path.
    pub(super) fn follow_client(&mut self, index: usize, dcid: &[u8], now: Instant) -> bool {
        self.addressed_as = ConnectionId::new(dcid).unwrap_or_default();
        // A server changes its own address only once the new path is validated (section 9.6.2).
        let path = &self.paths.all()[index];
        let must_wait = !path.validated && !same_address(path.addrs.local, self.path().local);
        self.paths.prefer(must_wait.then_some(index));
        if !must_wait {
            self.switch_path(index, now);
        }
        !must_wait
    }
}
