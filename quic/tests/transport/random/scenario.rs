//! What a seed decides about the configurations, the network and the faults to come.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use revquic::{ConfigBuilder, Endpoint, RetryPolicy, StreamKind, Version};
use revquic_sim::*;

use super::PATIENCE;
use super::app::Workload;
use crate::util::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Outage,
    NewLinks,
    Rebind,
    Migrate,
    RotateId,
    UpdateKeys,
    Ping,
}

pub struct Scenario {
    pub workload: Workload,
    rng: Rng,
    /// Those still to come, the next one last.
    faults: Vec<(Instant, Fault)>,
    addresses_used: u16,
}

fn random_link(rng: &mut Rng) -> Link {
    let rate = rng.pick(&[
        None,
        None,
        Some(1_000_000),
        Some(10_000_000),
        Some(100_000_000),
    ]);
    Link {
        delay: Duration::from_micros(rng.pick(&[0, 50, 1000, 10_000, 10_000, 40_000, 150_000])),
        rate,
        queue: rng.pick(&[5000, 30_000, 1 << 20]),
        loss: rng.pick(&[0.0, 0.0, 0.01, 0.05, 0.15]),
        reorder: rng.pick(&[0.0, 0.0, 0.05, 0.5]),
        reorder_delay: ms(rng.pick(&[1, 10, 100])),
        duplicate: rng.pick(&[0.0, 0.0, 0.05, 0.3]),
        corrupt: rng.pick(&[0.0, 0.0, 0.05]),
        mtu: rng.pick(&[1200, 1280, 1472, 1472, 9000]),
        mark_above: rng.pick(&[None, None, Some(3000)]),
        bleach: rng.chance(0.1),
        down: false,
    }
}

fn random_config(mut rng: Rng, min_window: u64, config: ConfigBuilder) -> ConfigBuilder {
    let mut window = || {
        let initial = rng.pick(&[1, 4, 30, 300]) * min_window;
        (initial, initial * rng.pick(&[1, 2, 64]))
    };
    let (stream, connection) = (window(), window());
    let (initial_mtu, max_mtu) = rng.pick(&[
        (1200, 1200),
        (1200, 1452),
        (1200, 1452),
        (1350, 1452),
        (1200, 9000),
    ]);
    let config = (rng.pick(&Algorithm::ALL).set(config))
        .stream_window(stream.0, stream.1)
        .connection_window(connection.0, connection.1)
        .max_streams(StreamKind::Bidi, rng.pick(&[1, 3, 100]))
        .max_streams(StreamKind::Uni, rng.pick(&[1, 3, 100]))
        .send_buffer(rng.pick(&[4 << 10, 64 << 10, 32 << 20]))
        .idle_timeout(2 * PATIENCE)
        .handshake_timeout(2 * PATIENCE)
        .max_ack_delay(ms(rng.pick(&[1, 25, 25, 100])))
        .mtu(initial_mtu, max_mtu)
        .pacing(rng.chance(0.8))
        .ecn(rng.chance(0.8))
        .ack_frequency(rng.chance(0.8))
        .grease(rng.chance(0.5))
        .placement(rng.chance(0.9))
        .predict_placement(rng.chance(0.9))
        .early_data(true)
        .datagrams(8);
    match rng.chance(0.3) {
        true => config.key_update_interval(rng.range(5..200)),
        false => config,
    }
}

impl Scenario {
    /// The scenario, and a pair whose client is about to send its first packet.
    pub fn new(seed: u64, version: Version) -> (Self, Pair) {
        let mut rng = Rng::new(seed);
        let workload = Workload::random(&mut rng);
        let count = rng.pick(&[0, 0, 2, 6, 15]);
        let kinds = [
            Fault::Outage,
            Fault::NewLinks,
            Fault::Rebind,
            Fault::Migrate,
            Fault::RotateId,
            Fault::UpdateKeys,
            Fault::Ping,
        ];
        let kinds: Vec<_> = (0..count).map(|_| rng.pick(&kinds)).collect();

        // Small enough to block all the time, large enough to finish.
        let min_window = (workload.max_len as u64 / 50).max(100);
        let (client_rng, server_rng) = (Rng::new(rng.next_u64()), Rng::new(rng.next_u64()));
        let (resume, upgrade) = (rng.chance(0.25), rng.chance(0.3));
        let retry = rng.pick(&[
            RetryPolicy::UnderLoad,
            RetryPolicy::UnderLoad,
            RetryPolicy::Always,
        ]);
        let server = move |c| random_config(server_rng, min_window, c).retry(retry);
        let mut builder = (Pair::builder(version).seed(seed))
            .client(move |c| random_config(client_rng, min_window, c))
            .server(server.clone());
        if upgrade && version != Version::V1 {
            builder =
                builder.client(move |c| c.versions(&[Version::V1, version]).upgrade_to(version));
        }
        if kinds.contains(&Fault::Rebind) {
            // Behind a NAT that has forgotten it, a silent client cannot be reached.
            builder = builder.client(|c| c.keep_alive(secs(2)));
        }
        let preferred = rng.chance(0.1).then(|| addr("192.0.2.99:4433"));
        if let Some(preferred) = preferred {
            builder = builder.server(move |c| c.preferred_address(preferred));
        }

        let mut pair = builder.start();
        preferred.inspect(|&preferred| pair.sim.add_address(pair.server_host, preferred));
        if resume {
            pair.settle();
            let ticket = pair.client().ticket().expect("a ticket");
            let now = pair.now();
            pair.client().close(CODE, b"", now);
            pair.settle();
            if rng.chance(0.3) {
                // A restarted server has other keys, so it rejects the ticket and the early data.
                let config = server(server_config().seed(seed)).build().unwrap();
                pair.host(Role::Server).endpoint = Endpoint::new(config, pair.now(), pair.wall());
            }
            pair.reconnect(Some(&ticket));
        }
        for role in Role::BOTH {
            pair.host(role).delivery = rng.pick(&[Delivery::Single, Delivery::Batched]);
        }
        let span = ms(rng.pick(&[200, 1000, 5000]));
        let mut faults: Vec<_> = kinds
            .into_iter()
            .map(|kind| (pair.now() + rng.duration(span), kind))
            .collect();
        faults.sort_by_key(|&(at, _)| std::cmp::Reverse(at));
        let mut scenario = Self {
            workload,
            rng,
            faults,
            addresses_used: 0,
        };
        scenario.apply(Fault::NewLinks, &mut pair);
        (scenario, pair)
    }

    pub fn next_fault(&self) -> Option<Instant> {
        self.faults.last().map(|&(at, _)| at)
    }

    /// Applies the faults that are due.
    pub fn disturb(&mut self, pair: &mut Pair) {
        while let Some((_, fault)) = self.faults.pop_if(|(at, _)| *at <= pair.now()) {
            self.apply(fault, pair);
        }
    }

    fn new_address(&mut self) -> SocketAddr {
        self.addresses_used += 1;
        SocketAddr::from(([192, 0, 2, self.rng.pick(&[1, 101])], self.addresses_used))
    }

    fn apply(&mut self, fault: Fault, pair: &mut Pair) {
        let (role, now) = (self.rng.pick(&Role::BOTH), pair.now());
        let established = pair
            .try_side(Role::Server)
            .is_some_and(|side| side.is_established());
        match fault {
            Fault::Outage => {
                for link in [pair.uplink, pair.downlink] {
                    let longest = ms(self.rng.pick(&[0, 100, 3000]));
                    pair.outage(link, self.rng.duration(longest));
                }
            }
            Fault::NewLinks => {
                pair.set_links(random_link(&mut self.rng));
                if self.rng.chance(0.3) {
                    *pair.sim.link(pair.uplink) = random_link(&mut self.rng);
                }
            }
            // QUIC cannot follow a change of address during the handshake.
            _ if !established => {}
            Fault::Rebind => {
                let local = pair.client().path().local;
                pair.rebind(local, self.new_address());
            }
            // These may be refused for now, for want of a connection ID or an acknowledgement.
            Fault::Migrate => {
                let local = self.new_address();
                pair.sim.add_address(pair.client_host, local);
                _ = pair.client().migrate(local, now);
            }
            Fault::RotateId => _ = pair.side(role).rotate_connection_id(),
            Fault::UpdateKeys => _ = pair.side(role).update_keys(),
            Fault::Ping => pair.side(role).ping(),
        }
    }
}
