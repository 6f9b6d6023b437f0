//! Hosts, routes and the clock.
//!
//! A datagram goes from its host through the NAT, the recorder and the tap to a link, and from
//! there to whichever host or mailbox holds its destination when it arrives.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant, SystemTime};

use revquic::{Addrs, AppRecvBufMap, Config, Ecn, Endpoint, EndpointOptions, Handle};

use crate::link::LinkState;
use crate::{Delivery, Host, HostId, Link, LinkId, LinkStats, Rng, SERVER_NAME, ms};

/// How long a host with [`Delivery::Batched`] gathers arrivals, in nanoseconds.
const GATHER_NANOS: u64 = 500_000;
/// More steps than this at one instant mean a timer that is never cleared.
const SPIN_LIMIT: u32 = 100_000;
/// More writes than this in a row mean an endpoint that never runs out of things to send.
const WRITE_LIMIT: u32 = 1_000_000;

/// A UDP datagram on the simulated wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// Its source, as the receiver sees it.
    pub from: SocketAddr,
    /// Its destination.
    pub to: SocketAddr,
    /// Its ECN bits.
    pub ecn: Ecn,
    /// Its payload.
    pub bytes: Vec<u8>,
}

impl Datagram {
    /// A datagram without ECN.
    pub fn new(from: SocketAddr, to: SocketAddr, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            from,
            to,
            ecn: Ecn::NotEct,
            bytes: bytes.into(),
        }
    }

    /// Whether its first packet has a long header.
    pub fn is_long(&self) -> bool {
        self.bytes.first().is_some_and(|first| first & 0x80 != 0)
    }
}

/// What a tap decides about a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It goes on to its link.
    Pass,
    /// It vanishes.
    Drop,
    /// It goes on to its link, and arrives this much later.
    Delay(Duration),
}

type Tap = Box<dyn FnMut(&mut Datagram) -> Fate>;

/// A network of endpoints in virtual time.
pub struct Sim {
    start: Instant,
    wall_start: SystemTime,
    now: Instant,
    rng: Rng,
    hosts: Vec<Host>,
    links: Vec<LinkState>,
    routes: HashMap<(HostId, HostId), LinkId>,
    /// The host behind each address, and what that host calls the address.
    owners: HashMap<SocketAddr, (HostId, SocketAddr)>,
    /// What the network sees in place of a host's own address.
    nat: HashMap<SocketAddr, SocketAddr>,
    mailboxes: HashMap<SocketAddr, Vec<Datagram>>,
    /// By arrival time, then in the order sent.
    in_flight: BTreeMap<(Instant, u64), Datagram>,
    sequence: u64,
    tap: Option<Tap>,
    recording: Option<Vec<(Instant, Datagram)>>,
    steps_at_now: u32,
    room: Vec<u8>,
}

impl Sim {
    /// An empty network whose faults follow from `seed`.
    pub fn new(seed: u64) -> Self {
        let start = Instant::now();
        let mut rng = Rng::new(seed);
        Self {
            start,
            wall_start: SystemTime::now(),
            now: start,
            links: vec![LinkState::new(Link::default(), rng.next_u64(), start)],
            rng,
            hosts: Vec::new(),
            routes: HashMap::new(),
            owners: HashMap::new(),
            nat: HashMap::new(),
            mailboxes: HashMap::new(),
            in_flight: BTreeMap::new(),
            sequence: 0,
            tap: None,
            recording: None,
            steps_at_now: 0,
            room: vec![0; 65_507],
        }
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// The virtual time of day.
    pub fn wall(&self) -> SystemTime {
        self.wall_start + self.elapsed()
    }

    /// Virtual time since the network was made.
    pub fn elapsed(&self) -> Duration {
        self.now - self.start
    }

    /// Adds an endpoint at `addr`.
    pub fn add_host(&mut self, config: Config, addr: SocketAddr) -> HostId {
        self.add_host_with(config, EndpointOptions::default(), addr)
    }

    /// Adds an endpoint with options at `addr`.
    pub fn add_host_with(
        &mut self,
        config: Config,
        options: EndpointOptions,
        addr: SocketAddr,
    ) -> HostId {
        let id = HostId(self.hosts.len());
        self.hosts.push(Host {
            endpoint: Endpoint::with_options(config, options, self.now, self.wall()),
            bufs: AppRecvBufMap::default(),
            delivery: Delivery::default(),
            addr,
        });
        self.add_address(id, addr);
        id
    }

    /// Lets `host` receive at `addr` too, taking it from any host that had it.
    pub fn add_address(&mut self, host: HostId, addr: SocketAddr) {
        self.owners.insert(addr, (host, addr));
    }

    /// Datagrams for `addr` vanish from now on.
    pub fn remove_address(&mut self, addr: SocketAddr) {
        self.owners.remove(&addr);
    }

    /// NAT rebinding: what its host sends from `local` now appears to come from `public`, and the
    /// earlier mapping stops working. The host is not told.
    #[track_caller]
    pub fn rebind(&mut self, local: SocketAddr, public: SocketAddr) {
        let old = self.nat.insert(local, public).unwrap_or(local);
        let owner = self.owners.remove(&old).expect("an address of a host");
        self.owners.insert(public, owner);
    }

    /// Keeps datagrams for `addr` until [`take_mail`](Self::take_mail), ahead of any host there.
    pub fn add_mailbox(&mut self, addr: SocketAddr) {
        self.mailboxes.entry(addr).or_default();
    }

    /// What has arrived at the mailbox `addr` since the last call.
    #[track_caller]
    pub fn take_mail(&mut self, addr: SocketAddr) -> Vec<Datagram> {
        std::mem::take(self.mailboxes.get_mut(&addr).expect("a mailbox"))
    }

    /// Adds a link for use in [`route`](Self::route).
    pub fn add_link(&mut self, link: Link) -> LinkId {
        self.links
            .push(LinkState::new(link, self.rng.next_u64(), self.now));
        LinkId(self.links.len() - 1)
    }

    /// Sends traffic from one host to another over `link`; routes that share it share its queue.
    /// Traffic without a route takes a [`Link::default`].
    pub fn route(&mut self, from: HostId, to: HostId, link: LinkId) {
        self.routes.insert((from, to), link);
    }

    /// Joins two hosts by a new link in each direction, and returns the one from `a` first.
    pub fn join(&mut self, a: HostId, b: HostId, link: Link) -> (LinkId, LinkId) {
        let (there, back) = (self.add_link(link), self.add_link(link));
        self.route(a, b, there);
        self.route(b, a, back);
        (there, back)
    }

    /// A link's behaviour, which can be changed at any time.
    pub fn link(&mut self, link: LinkId) -> &mut Link {
        &mut self.links[link.0].link
    }

    /// What a link has done so far.
    pub fn link_stats(&self, link: LinkId) -> LinkStats {
        self.links[link.0].stats
    }

    /// `link` drops everything for the next `length` of time.
    pub fn outage(&mut self, link: LinkId, length: Duration) {
        self.links[link.0].down_until = self.now + length;
    }

    /// Shows `tap` every datagram that a host sends, to alter, delay or drop. Replaces the last.
    pub fn set_tap(&mut self, tap: impl FnMut(&mut Datagram) -> Fate + 'static) {
        self.tap = Some(Box::new(tap));
    }

    /// Removes the tap.
    pub fn clear_tap(&mut self) {
        self.tap = None;
    }

    /// Starts to keep a copy of every datagram that a host sends, as it was before the tap.
    pub fn record(&mut self) {
        self.recording = Some(Vec::new());
    }

    /// Stops recording, and returns the datagrams with the times at which they were sent.
    #[track_caller]
    pub fn take_recording(&mut self) -> Vec<(Instant, Datagram)> {
        self.recording.take().expect("a call to record")
    }

    /// Has `datagram` arrive in the next step, past the tap and the links.
    pub fn inject(&mut self, datagram: Datagram) {
        self.inject_after(Duration::ZERO, datagram);
    }

    /// Has `datagram` arrive after `delay`, past the tap and the links.
    pub fn inject_after(&mut self, delay: Duration, datagram: Datagram) {
        self.sequence += 1;
        self.in_flight
            .insert((self.now + delay, self.sequence), datagram);
    }

    /// Starts a connection from one host to [`SERVER_NAME`] on another.
    #[track_caller]
    pub fn connect(&mut self, client: HostId, server: HostId) -> Handle {
        let (path, now) = (Addrs::new(self[client].addr, self[server].addr), self.now);
        self[client]
            .endpoint
            .connect(SERVER_NAME, path, now)
            .expect("a new connection")
    }

    /// Lets every host send what it can, without moving the clock.
    pub fn flush(&mut self) {
        let mut datagrams = Vec::new();
        for index in 0..self.hosts.len() {
            let mut writes = 0;
            while self.hosts[index].send(&mut self.room, self.now, &mut datagrams) {
                writes += 1;
                assert!(writes < WRITE_LIMIT, "host {index} sends without end");
                for datagram in datagrams.drain(..) {
                    self.transmit(HostId(index), datagram);
                }
            }
        }
    }

    /// Lets every host send, moves the clock to the next arrival or timer and handles all that is
    /// due then. If there is none up to `deadline`, moves the clock there and returns false.
    pub fn step(&mut self, deadline: Instant) -> bool {
        self.flush();
        let Some(next) = self.next_event().filter(|&next| next <= deadline) else {
            self.now = self.now.max(deadline);
            self.steps_at_now = 0;
            return false;
        };
        self.steps_at_now = if next > self.now {
            0
        } else {
            self.steps_at_now + 1
        };
        assert!(
            self.steps_at_now < SPIN_LIMIT,
            "time stands still at {:?}",
            self.elapsed()
        );
        self.now = self.now.max(next);
        self.deliver();
        for host in &mut self.hosts {
            if host
                .endpoint
                .timeout_instant()
                .is_some_and(|due| due <= self.now)
            {
                host.endpoint.on_timeout(self.now);
            }
        }
        true
    }

    /// Lets `length` of time pass.
    pub fn run_for(&mut self, length: Duration) {
        let deadline = self.now + length;
        while self.step(deadline) {}
    }

    /// Calls `done` before every step until it returns true. Returns false if `limit` passes first.
    #[must_use]
    pub fn run_within(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.now + limit;
        while !done(self) {
            if !self.step(deadline) {
                return done(self);
            }
        }
        true
    }

    /// Runs until nothing is in flight and no timer is due within half a second.
    #[track_caller]
    pub fn settle(&mut self) {
        let quiet = self.run_within(ms(600_000), |sim| {
            sim.flush();
            sim.in_flight.is_empty() && sim.next_event().is_none_or(|next| next > sim.now + ms(500))
        });
        assert!(quiet, "the network never falls quiet");
    }

    fn next_event(&mut self) -> Option<Instant> {
        let arrival = self.in_flight.first_key_value().map(|(&(at, _), _)| at);
        let timers = self
            .hosts
            .iter_mut()
            .filter_map(|host| host.endpoint.timeout_instant());
        timers.chain(arrival).min()
    }

    fn transmit(&mut self, sender: HostId, mut datagram: Datagram) {
        datagram.from = self
            .nat
            .get(&datagram.from)
            .copied()
            .unwrap_or(datagram.from);
        if let Some(recording) = &mut self.recording {
            recording.push((self.now, datagram.clone()));
        }
        let extra = match self.tap.as_mut().map(|tap| tap(&mut datagram)) {
            Some(Fate::Drop) => return,
            Some(Fate::Delay(extra)) => extra,
            Some(Fate::Pass) | None => Duration::ZERO,
        };
        let receiver = self.owners.get(&datagram.to).map(|&(host, _)| host);
        let route = receiver.and_then(|receiver| self.routes.get(&(sender, receiver)));
        let gathers = receiver.is_some_and(|host| self[host].delivery == Delivery::Batched);
        let link = &mut self.links[route.map_or(0, |link| link.0)];
        link.carry(datagram, self.now, |arrival, datagram| {
            let mut nanos = (arrival + extra - self.start).as_nanos() as u64;
            if gathers {
                nanos = nanos.next_multiple_of(GATHER_NANOS);
            }
            self.sequence += 1;
            let arrival = self.start + Duration::from_nanos(nanos);
            self.in_flight.insert((arrival, self.sequence), datagram);
        });
    }

    fn deliver(&mut self) {
        let mut arrivals: BTreeMap<usize, Vec<Datagram>> = BTreeMap::new();
        while let Some(entry) = self.in_flight.first_entry()
            && entry.key().0 <= self.now
        {
            let mut datagram = entry.remove();
            if let Some(mailbox) = self.mailboxes.get_mut(&datagram.to) {
                mailbox.push(datagram);
            } else if let Some(&(host, local)) = self.owners.get(&datagram.to) {
                datagram.to = local;
                arrivals.entry(host.0).or_default().push(datagram);
            }
        }
        for (host, datagrams) in arrivals {
            self.hosts[host].receive(datagrams, self.now);
        }
    }
}

impl Index<HostId> for Sim {
    type Output = Host;

    fn index(&self, host: HostId) -> &Host {
        &self.hosts[host.0]
    }
}

impl IndexMut<HostId> for Sim {
    fn index_mut(&mut self, host: HostId) -> &mut Host {
        &mut self.hosts[host.0]
    }
}
