//! Connections of the library, with the real backend, whose datagrams pass through the RTL.

use std::net::SocketAddr;

use revquic::{Addrs, AppCode, CipherSuite, RecvInfo, Stats, StreamKind, Version};
use revquic_fpga::Offload;
use revquic_fpga_sim::driver::{Driver, DriverRing};
use revquic_fpga_sim::frame::unwrap;
use revquic_sim::{CLIENT_ADDR, Link, Pair, Role, each_version, ms, pattern, secs};

use super::*;

/// A pair with the engine in front of one end.
struct Live {
    pair: Pair,
    role: Role,
    addresses: Vec<SocketAddr>,
    driver: Driver,
    offload: Option<Offload<DriverRing>>,
    failures: usize,
}

impl Live {
    fn new(version: Version, role: Role) -> Self {
        Self::with(version, role, CipherSuite::Aes128Gcm, Driver::start(8))
    }

    fn with(
        version: Version,
        role: Role,
        suite: CipherSuite,
        (driver, offload): (Driver, Offload<DriverRing>),
    ) -> Self {
        let backend = offload.backend();
        let builder = Pair::builder(version).both(move |config| config.cipher_suite(suite));
        let builder = match role {
            Role::Client => builder.client(|config| config.offload(backend)),
            Role::Server => builder.server(|config| config.offload(backend)),
        };
        let mut live = Self {
            pair: builder.start(),
            role,
            addresses: Vec::new(),
            driver,
            offload: Some(offload),
            failures: 0,
        };
        let address = live.pair.host(role).addr;
        live.listen(address);
        live.run_for(200);
        live
    }

    fn listen(&mut self, address: SocketAddr) {
        self.pair.add_mailbox(address);
        self.addresses.push(address);
    }

    fn run_for(&mut self, milliseconds: usize) {
        for _ in 0..milliseconds {
            self.pair.run_for(ms(1));
            self.receive();
        }
    }

    fn receive(&mut self) {
        let mail = (self.addresses.iter()).flat_map(|&address| self.pair.take_mail(address));
        let mail: Vec<_> = mail.collect();
        if mail.is_empty() {
            return;
        }
        let passed = {
            let board = &mut self.driver.lock().board;
            mail.iter().for_each(|datagram| board.send(wrap(datagram)));
            board.drain();
            std::mem::take(&mut board.passed)
        };
        let now = self.pair.now();
        let host = self.pair.host(self.role);
        while let Some(offload) = &mut self.offload {
            match offload
                .receive(|opened, _| _ = host.endpoint.recv_opened(opened, &mut host.bufs, now))
            {
                Ok(0) => break,
                Ok(_) => {}
                Err(_) => self.failures += 1,
            }
        }
        for mut datagram in passed.iter().map(|frame| unwrap(&frame.bytes).unwrap()) {
            let info = RecvInfo::new(Addrs::new(datagram.to, datagram.from)).with_ecn(datagram.ecn);
            (host.endpoint).recv(&mut datagram.bytes, &mut host.bufs, info, now);
        }
    }

    fn stats(&mut self) -> Stats {
        self.pair.side(self.role).stats()
    }

    /// Moves `len` bytes through the engine, and checks them. Returns how many packets the engine
    /// opened, and how many software did.
    fn transfer(&mut self, len: usize) -> (u64, u64) {
        let (before, deadline) = (self.stats(), self.pair.now() + secs(60));
        let id = self
            .pair
            .side(self.role.peer())
            .stream_open(StreamKind::Uni)
            .unwrap();
        let data = pattern(id.get(), len);
        let (mut unsent, mut received) = (data.clone(), Vec::new());
        while received.len() < len {
            assert!(self.pair.now() < deadline, "{}", self.pair.describe());
            if !unsent.is_empty() {
                let mut sender = self.pair.side(self.role.peer());
                let _ = sender.stream_send_shared(id, &mut unsent, false).unwrap();
            }
            self.run_for(1);
            received.extend(self.pair.side(self.role).read(id).unwrap_or_default().0);
        }
        assert!(received == data);
        // A side may update its keys only after a packet of its own was acknowledged.
        self.pair.side(self.role).ping();
        self.run_for(500);
        let after = self.stats();
        let offloaded = after.packets_offloaded - before.packets_offloaded;
        (
            offloaded,
            after.packets_received - before.packets_received - offloaded,
        )
    }

    #[track_caller]
    fn assert_in_hardware(&mut self) {
        assert!(matches!(self.transfer(40_000), (28.., 0)));
    }

    #[track_caller]
    fn assert_in_software(&mut self) {
        assert!(matches!(self.transfer(40_000), (0, 28..)));
    }

    #[track_caller]
    fn assert_no_keys(&self) {
        let tables = self.driver.lock();
        assert!(tables.slots.is_empty() && !tables.keys.is_empty());
        assert!(!tables.keys.iter().any(|key| tables.board.holds(key)));
    }
}

#[test]
fn offload_follows_key_updates_and_id_changes_until_the_close() {
    for role in Role::BOTH {
        each_version(|version| {
            let mut live = Live::new(version, role);
            live.assert_in_hardware();
            for updater in [role.peer(), role, role.peer()] {
                live.pair.side(updater).update_keys().unwrap();
                // The first transfer crosses the update, and the second is wholly past it.
                live.assert_in_hardware();
                live.assert_in_hardware();
            }
            assert_eq!(live.driver.lock().keys.len(), 3 + 3 * 2);

            // More changes than there were IDs at the start.
            let first_ids = live.driver.lock().slots[&0].clone();
            for _ in 0..first_ids.len() + 1 {
                live.pair.side(role.peer()).rotate_connection_id().unwrap();
                live.assert_in_hardware();
            }
            let last_ids = live.driver.lock().slots[&0].clone();
            assert!(last_ids.len() == first_ids.len() && last_ids != first_ids);

            let now = live.pair.now();
            live.pair.side(role).close(AppCode::default(), b"", now);
            live.assert_no_keys();
        });
    }
}

#[test]
fn offload_follows_a_migration() {
    for role in Role::BOTH {
        let mut live = Live::new(Version::Reverso, role);
        let (address, now) = (
            SocketAddr::from(([198, 51, 100, 1], 40000)),
            live.pair.now(),
        );
        let client = live.pair.client_host;
        live.pair.add_address(client, address);
        live.pair.remove_address(CLIENT_ADDR);
        if role == Role::Client {
            live.listen(address);
        }
        live.pair.client().migrate(address, now).unwrap();
        live.run_for(200);
        live.assert_in_hardware();
        assert_eq!(live.pair.server().path().remote, address);
    }
}

#[test]
fn offload_resumes_after_packets_that_software_opened() {
    // VReverso's two bytes of number reach 8,192 packets ahead. So the engine loses count in the
    // second case, unless it is told.
    for (version, packets) in [(Version::V1, 1_000), (Version::Reverso, 17_000)] {
        let mut live = Live::new(version, Role::Client);
        live.assert_in_hardware();
        let before = live.stats();
        while live.stats().packets_received < before.packets_received + packets {
            live.pair.server().ping();
            live.pair.run_for(ms(1));
            // As if they came by another interface.
            for mut datagram in live.pair.take_mail(CLIENT_ADDR) {
                let (info, now) = (
                    RecvInfo::new(Addrs::new(datagram.to, datagram.from)),
                    live.pair.now(),
                );
                let host = live.pair.host(Role::Client);
                (host.endpoint).recv(&mut datagram.bytes, &mut host.bufs, info, now);
            }
        }
        assert_eq!(live.stats().packets_offloaded, before.packets_offloaded);
        live.assert_in_hardware();
    }
}

#[test]
fn a_bad_link_with_key_updates_loses_no_data() {
    each_version(|version| {
        let mut live = Live::new(version, Role::Client);
        live.pair.set_links(Link {
            loss: 0.02,
            reorder: 0.1,
            duplicate: 0.05,
            corrupt: 0.03,
            ..Link::default()
        });
        for _ in 0..3 {
            let (hardware, software) = live.transfer(100_000);
            assert!(hardware > 10 * software);
            live.pair.server().update_keys().unwrap();
        }
        assert!(live.driver.lock().board.counter(COUNT_FAILED) > 0);
    });
}

#[test]
fn a_late_packet_of_the_old_key_phase_is_opened_in_software() {
    each_version(|version| {
        let mut live = Live::new(version, Role::Client);
        live.assert_in_hardware();
        live.pair.server().ping();
        live.pair.run_for(ms(11));
        let [late] = live.pair.take_mail(CLIENT_ADDR).try_into().unwrap();
        live.pair.server().update_keys().unwrap();
        live.pair.server().ping();
        live.run_for(12);
        let before = live.stats();
        live.pair.inject(late);
        live.run_for(1);
        assert_eq!(live.driver.lock().board.counter(COUNT_FAILED), 1);
        assert_eq!(live.stats().packets_received, before.packets_received + 1);
        assert_eq!(live.stats().packets_offloaded, before.packets_offloaded);
    });
}

#[test]
fn other_ciphers_and_a_full_table_stay_in_software() {
    for (suite, slots) in [
        (CipherSuite::Aes256Gcm, 1),
        (CipherSuite::ChaCha20Poly1305, 1),
        (CipherSuite::Aes128Gcm, 0),
    ] {
        let device = Driver::start(8);
        device.0.lock().slot_limit = slots;
        let mut live = Live::with(Version::Reverso, Role::Client, suite, device);
        live.assert_in_software();
        assert!(live.driver.lock().keys.is_empty());
    }
}

#[test]
fn what_a_small_ring_cannot_hold_goes_to_software() {
    each_version(|version| {
        let mut live = Live::with(
            version,
            Role::Client,
            CipherSuite::Aes128Gcm,
            Driver::start(1),
        );
        assert!(matches!(live.transfer(200_000), (10.., 10..)));
        assert_eq!(live.stats().packets_dropped, 0);
    });
}

#[test]
fn connections_outlive_a_failed_ring_a_lost_device_and_a_dropped_backend() {
    let mut live = Live::new(Version::V1, Role::Client);
    live.driver.lock().board.memory_fails = true;
    live.assert_in_software();
    assert_eq!(live.failures, 1);
    live.assert_no_keys();

    // Unlike a removed device, this one goes on to swallow packets until its ring is full.
    let mut live = Live::with(
        Version::V1,
        Role::Client,
        CipherSuite::Aes128Gcm,
        Driver::start(3),
    );
    live.driver.lock().is_gone = true;
    live.assert_in_software();
    assert_eq!(live.failures, 1);

    let mut live = Live::new(Version::V1, Role::Client);
    live.offload = None;
    live.assert_no_keys();
    live.pair.server().rotate_connection_id().unwrap();
    live.assert_in_software();
}

#[test]
fn an_entry_does_not_reach_the_next_user_of_its_slot() {
    let mut live = Live::new(Version::V1, Role::Client);
    live.pair.server().ping();
    live.pair.run_for(ms(11));
    let [waiting] = live.pair.take_mail(CLIENT_ADDR).try_into().unwrap();
    live.driver.lock().board.send(wrap(&waiting));
    live.driver.lock().board.drain();
    let now = live.pair.now();
    live.pair.client().close(AppCode::default(), b"", now);

    let mut offload = live.offload.take().unwrap();
    live.pair.reconnect(None);
    live.run_for(200);
    assert!(live.driver.lock().slots.keys().eq([&0]));
    let mut delivered = 0;
    let entries = offload.receive(|_, _| delivered += 1).unwrap();
    assert_eq!(delivered, entries - 1);
}
