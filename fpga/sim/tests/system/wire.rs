//! The guest's only network link. Its far end is a relay to programs on this machine's loopback.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Mutex;

use revquic::Addrs;
use revquic_fpga::device::PacketKeys;
use revquic_fpga::map::*;
use revquic_fpga_sim::frame::{checksum, unwrap, wrap};
use revquic_fpga_sim::oracle::{Flow, judge};
use revquic_sim::Datagram;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::card::{Card, number};

pub const GUEST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const WORLD: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const QUIC_PORT: u16 = 4433;

/// One port of the guest, and the program outside that talks to it.
struct Relay {
    socket: UdpSocket,
    peer: Option<SocketAddr>,
}

pub struct Wire {
    pub card: Card,
    /// How many more datagrams are let in. The rest wait.
    pub budget: u64,
    /// Whether forgeries go ahead of some datagrams, and how many have.
    pub forgeries: Option<u64>,
    /// Where the guest's clients are led.
    server: SocketAddr,
    nic: UnixDatagram,
    relays: HashMap<u16, Relay>,
}

impl Wire {
    pub fn new(nic: UnixDatagram, server: SocketAddr) -> Self {
        nic.set_nonblocking(true).unwrap();
        Self {
            card: Card::new(),
            budget: u64::MAX,
            forgeries: None,
            server,
            nic,
            relays: HashMap::new(),
        }
    }

    /// The loopback address at which a port of the guest can be reached.
    pub fn expose(&mut self, port: u16) -> SocketAddr {
        self.relay(port, None).socket.local_addr().unwrap()
    }

    /// Forgets the ports in use, with what still waits for them.
    pub fn hang_up(&mut self) {
        self.relays.clear();
        self.budget = u64::MAX;
    }

    fn relay(&mut self, port: u16, peer: Option<SocketAddr>) -> &mut Relay {
        self.relays.entry(port).or_insert_with(|| {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            socket.set_nonblocking(true).unwrap();
            Relay { socket, peer }
        })
    }

    /// Puts a frame on the link to the guest, and returns whether the engine opened it.
    pub fn send(&mut self, frame: Vec<u8>) -> bool {
        let passed = self.card.receive(frame);
        // Like any network card, it drops what the guest has no room for.
        passed.map(|frame| self.nic.send(&frame)).is_none()
    }

    /// Serves the card and the link until QEMU has gone.
    pub fn run(wire: &Mutex<Self>, qemu: &UnixStream) {
        loop {
            let (nic, sockets) = {
                let wire = wire.lock().unwrap();
                let open = wire.relays.values().filter(|_| wire.budget > 0);
                let sockets: Vec<_> = open
                    .map(|relay| relay.socket.try_clone().unwrap())
                    .collect();
                (wire.nic.try_clone().unwrap(), sockets)
            };
            let mut files = vec![
                PollFd::new(qemu, PollFlags::IN),
                PollFd::new(&nic, PollFlags::IN),
            ];
            files.extend(
                sockets
                    .iter()
                    .map(|socket| PollFd::new(socket, PollFlags::IN)),
            );
            // The test may change the budget or the relays meanwhile.
            let _ = poll(
                &mut files,
                Some(&Timespec {
                    tv_sec: 0,
                    tv_nsec: 50_000_000,
                }),
            );
            let mut wire = wire.lock().unwrap();
            if files[0].revents().is_empty() {
                wire.relay_out();
                wire.relay_in();
            } else if wire.card.serve(qemu).is_none() {
                return;
            }
        }
    }

    fn relay_out(&mut self) {
        let mut frame = [0; 2048];
        while let Ok(len @ 1..) = self.nic.recv(&mut frame) {
            let world = SocketAddr::from((WORLD, QUIC_PORT));
            if let Some(datagram) = unwrap(&frame[..len]).filter(|datagram| datagram.to == world) {
                let relay = self.relay(datagram.from.port(), Some(self.server));
                let _ = relay
                    .peer
                    .map(|peer| relay.socket.send_to(&datagram.bytes, peer));
            }
        }
    }

    fn relay_in(&mut self) {
        let (mut bytes, mut arrived) = ([0; 2048], Vec::new());
        for (&port, relay) in &mut self.relays {
            if self.budget > 0
                && let Ok((len, peer)) = relay.socket.recv_from(&mut bytes)
            {
                (relay.peer, self.budget) = (Some(peer), self.budget - 1);
                arrived.push(Datagram::new(
                    (WORLD, QUIC_PORT).into(),
                    (GUEST, port).into(),
                    &bytes[..len],
                ));
            }
        }
        for datagram in arrived {
            if self.forgeries.is_some() && self.budget.is_multiple_of(10) {
                self.forge(&datagram);
            } else {
                self.send(wrap(&datagram));
            }
        }
    }

    /// The newest connection, from what the driver told the engine.
    fn flow(&self, datagram: &Datagram) -> Option<Flow> {
        let args = self.card.key_commands.last()?;
        let key = |at: usize| *args[at..].first_chunk().unwrap();
        let iv = |at: usize| *args[at..].first_chunk().unwrap();
        Some(Flow {
            slot: 0,
            queue: 0,
            cookie: 0,
            reverso: args[ARG_REVERSO] == 1,
            id: datagram.bytes.get(1..9)?.to_vec(),
            path: Addrs::new(datagram.to, datagram.from),
            header_key: key(ARG_HEADER_KEY),
            keys: PacketKeys {
                generation: number(args, ARG_GENERATION, 4) as u32,
                keys: [key(ARG_KEY), key(ARG_NEXT_KEY)],
                ivs: [iv(ARG_IV), iv(ARG_NEXT_IV)],
            },
            expected: 0,
        })
    }

    /// Sends altered copies ahead of `genuine`, so that accepting one would damage the download.
    fn forge(&mut self, genuine: &Datagram) {
        let opened =
            (self.flow(genuine)).and_then(|flow| judge(&mut [flow], &wrap(genuine).into()).ok());
        let Some(opened) = opened else {
            self.send(wrap(genuine));
            return;
        };
        let (mut plain, mut damaged) = (opened.packet, genuine.bytes.clone());
        let middle = (opened.header_len + plain.len()) / 2;
        plain[middle] ^= 1;
        damaged[middle] ^= 1;
        let tag = &genuine.bytes[plain.len()..];
        for bytes in [
            [&plain, tag].concat(),
            [&plain[..], &[0; 16]].concat(),
            damaged,
        ] {
            let frame = wrap(&Datagram {
                bytes,
                ..genuine.clone()
            });
            for frame in fragments(&frame).into_iter().chain([frame]) {
                assert!(!self.send(frame), "the engine opened a forgery");
            }
            self.forgeries = self.forgeries.map(|count| count + 2);
        }
        // Only the guest's kernel can put this together, and only software can open it.
        for frame in fragments(&wrap(genuine)) {
            assert!(!self.send(frame), "the engine opened a fragment");
        }
    }
}

/// A plain IPv4 frame in two fragments.
fn fragments(frame: &[u8]) -> [Vec<u8>; 2] {
    let (headers, udp) = frame.split_at(34);
    let (front, back) = udp.split_at(udp.len() / 16 * 8);
    [(front, 0x2000), (back, front.len() as u16 / 8)].map(|(part, place)| {
        let mut frame = [headers, part].concat();
        frame[16..18].copy_from_slice(&(20 + part.len() as u16).to_be_bytes());
        frame[18..20].copy_from_slice(&udp[6..8]);
        frame[20..22].copy_from_slice(&u16::to_be_bytes(place));
        frame[24..26].fill(0);
        let sum = checksum(&frame[14..34]);
        frame[24..26].copy_from_slice(&sum.to_be_bytes());
        frame
    })
}
