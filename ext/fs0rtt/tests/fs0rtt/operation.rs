//! Key generation, rotation, threads and the budget. Only lower bounds are put on real time.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use revquic::early_key::{Attempt, Claim, Encapsulator, Job, KeyStore, PublicKey};
use revquic::{AppRecvBufMap, Endpoint, RetryPolicy, Version};
use revquic_fs0rtt::testing::Fixed;
use revquic_fs0rtt::{CIPHERTEXT_LEN, Client, Notice, Options, Server, Size, Verdict};
use revquic_sim::{Rng, each_version, ms, secs};

use crate::flight::Flight;
use crate::net::{Net, Outcome, PATIENCE, ask, client, keys, record, record_of, server};

const V1: Version = Version::V1;

fn start(options: Options) -> (Arc<Server>, Receiver<Notice>) {
    let (notify, notices) = channel();
    let options = options.on_notice(move |notice| drop(notify.send(notice)));
    (Server::start(options).unwrap(), notices)
}

/// The notices up to and with the first that is `wanted`.
fn wait_for(notices: &Receiver<Notice>, wanted: fn(&Notice) -> bool) -> Vec<Notice> {
    let mut seen = Vec::new();
    while !seen.last().is_some_and(wanted) {
        seen.push(notices.recv_timeout(PATIENCE).unwrap());
    }
    seen
}

fn is_ready(notice: &Notice) -> bool {
    matches!(notice, Notice::Ready { .. })
}

fn is_erased(notice: &Notice) -> bool {
    matches!(notice, Notice::Erased { .. })
}

/// Sends junk until `count` ciphertexts have erased something, or the key is gone.
fn wear(keys: &Server, key: &PublicKey, count: usize) {
    let (mut rng, mut junk) = (Rng::new(count as u64), [0; CIPHERTEXT_LEN]);
    let claims = (0..10 * count).filter_map(|_| {
        rng.fill(&mut junk);
        keys.puncture(&Attempt::new(key.id(), &junk)).ok()
    });
    claims.take(count).for_each(drop);
}

#[test]
fn a_server_serves_while_its_large_key_is_made_and_can_stop_meanwhile() {
    let (keys, notices) = start(Options::default().capacity(100_000).generation_threads(1));
    let mut net = Net::new(client(V1), server(keys.clone()));
    assert_eq!(net.request(None), Outcome::Plain);
    wait_for(&notices, is_ready);
    wait_for(&notices, |it| {
        matches!(
            it,
            Notice::Generating {
                capacity: 100_000,
                ..
            }
        )
    });
    let record = record_of(server(keys.clone()), V1);
    assert_eq!(net.request(Some(&record)), Outcome::Early);
    let deadline = Instant::now() + PATIENCE;
    while keys.status().progress.is_none_or(|done| done == 0.0) {
        assert!(Instant::now() < deadline);
        std::thread::sleep(ms(10));
    }
    assert_eq!(keys.status().capacity, Some(512));
    drop((net, keys));
    assert!(!notices.iter().any(|notice| is_ready(&notice)));
}

#[test]
fn a_key_is_replaced_as_it_fills_and_erased_when_full() {
    let (keys, notices) = start(Options::default().capacity(40).failure_rate(1e-6));
    wait_for(&notices, is_ready);
    let old = record_of(server(keys.clone()), V1);
    let mut net = Net::new(client(V1).pacing(false), server(keys.clone()));
    let served = Flight::capture(&mut net, &old);
    served.inject(&mut net, 0);
    assert_eq!(net.finish(), Outcome::Early);

    wear(&keys, old.public_key(), 29);
    assert!(!wait_for(&notices, is_ready).iter().any(is_erased));
    assert_eq!(net.request(Some(&old)), Outcome::Early);
    let new = net.conn().key_record().unwrap().clone();
    assert_ne!(new.public_key(), old.public_key());

    wear(&keys, old.public_key(), 9);
    wait_for(&notices, is_erased);
    assert_eq!(
        keys.status().secret_bytes,
        Size::new(40, 1e-6).unwrap().secret_bytes()
    );
    assert_eq!(net.request(Some(&old)), Outcome::Resent);
    assert_eq!(net.request(Some(&new)), Outcome::Early);
    let config = server(keys).build().unwrap();
    assert_eq!(
        served.show_to(&config),
        (Some(Verdict::AlreadyAccepted), false)
    );
}

#[test]
fn an_unused_key_is_replaced_and_erased_with_age() {
    let started = Instant::now();
    let (keys, notices) = start(Options::default().capacity(4).lifetime(secs(3)));
    let old = loop {
        wait_for(&notices, is_ready);
        if let Some(key) = keys.current() {
            break key;
        }
    };
    let ciphertext = Client::new().encapsulate(&old, &mut [0; 32]).unwrap();
    let holds_it = || {
        Fixed::stolen_from(&keys)
            .puncture(&Attempt::new(old.id(), &ciphertext))
            .err()
            != Some(Verdict::UnknownKey)
    };
    while holds_it() {
        wait_for(&notices, is_erased);
    }
    assert!(started.elapsed() >= secs(2));
    assert_eq!(
        keys.puncture(&Attempt::new(old.id(), &ciphertext)).err(),
        Some(Verdict::NeverAccepted)
    );
    while keys.current().is_none() {
        wait_for(&notices, is_ready);
    }
    assert_ne!(keys.current(), Some(old));
}

#[test]
fn a_flood_gets_no_more_decapsulations_than_the_budget_and_clients_fall_back() {
    let (keys, notices) = start(Options::default().capacity(400).budget(1));
    wait_for(&notices, is_ready);
    let record = record_of(server(keys.clone()), V1);
    let mut net = Net::new(
        client(V1),
        server(keys.clone()).retry(RetryPolicy::UnderLoad),
    );
    let (started, mut early) = (Instant::now(), 0);
    for _ in 0..40 {
        early += u64::from(net.request(Some(&record)) == Outcome::Early);
        assert!(net.took < ms(50), "no worse than a plain handshake");
    }
    let allowed = 1 + started.elapsed().as_secs();
    assert!((1..=allowed).contains(&early), "{early} of {allowed}");
    assert_eq!((net.served.len(), keys.status().punctures), (40, 40));
}

/// Keeps its jobs until the test deals with them.
struct Slow(Arc<Fixed>, Mutex<Vec<Job>>);

impl KeyStore for Slow {
    fn current(&self) -> Option<PublicKey> {
        self.0.current()
    }

    fn puncture(&self, attempt: &Attempt<'_>) -> Result<Box<dyn Claim>, Verdict> {
        self.0.puncture(attempt)
    }

    fn spawn(&self, job: Job) {
        self.1.lock().unwrap().push(job);
    }
}

/// A network whose newest connection has waited for this job for a while.
fn stalled(version: Version, wait: Duration) -> (Net, Job) {
    let slow = Arc::new(Slow(keys(), Mutex::default()));
    let mut net = Net::new(client(version), server(slow.clone()));
    net.sim[net.server].endpoint.defer_early_keys(|| {});
    net.start(Some(&record(version)), None);
    ask(net.conn());
    net.sim.run_for(wait);
    net.serve();
    assert!(net.served.is_empty() && !net.conn().is_established());
    let job = slow.1.lock().unwrap().pop().unwrap();
    (net, job)
}

#[test]
fn a_handshake_waits_for_its_job_and_goes_on_without_if_that_is_dropped() {
    each_version(|version| {
        for wait in [ms(15), secs(2)] {
            let (mut net, job) = stalled(version, wait);
            job.run();
            net.serve();
            assert_eq!(net.served.len(), 1);
            assert_eq!(net.finish(), Outcome::Early);
            let (mut net, job) = stalled(version, wait);
            drop(job);
            assert_eq!(net.finish(), Outcome::Resent);
            assert_eq!(net.served.len(), 1);
        }
    });
}

#[test]
fn other_connections_go_on_while_a_job_waits_and_it_may_outlive_its_own() {
    for releases in [false, true] {
        let (mut net, job) = stalled(V1, ms(15));
        let waiting = net.sim[net.server].endpoint.handles().next().unwrap();
        assert_eq!(net.request(None), Outcome::Plain);
        if releases {
            net.sim[net.server].endpoint.release(waiting);
        }
        net.sim.run_for(secs(20));
        assert_eq!(net.request(None), Outcome::Plain);
        job.run();
        net.serve();
        assert_eq!(net.served.len(), 2);
    }
}

#[test]
fn impossible_settings_are_named() {
    let options = Options::default;
    for (options, word) in [
        (options().capacity(0), "capacity"),
        (options().failure_rate(0.5), "failure_rate"),
        (options().lifetime(secs(8 * 24 * 3600)), "lifetime"),
        (options().decapsulation_threads(0), "threads"),
        (options().budget(0), "budget"),
    ] {
        assert!(
            Server::start(options)
                .unwrap_err()
                .to_string()
                .contains(word)
        );
    }
}

#[test]
fn packet_threads_get_a_small_budget_however_many_other_threads_there_are() {
    let options = Options::default().capacity(400).decapsulation_threads(16);
    let (keys, notices) = start(options);
    wait_for(&notices, is_ready);
    let (key, mut rng) = (keys.current().unwrap(), Rng::new(0));
    let mut granted = |is_inline| {
        let mut junk = [0; CIPHERTEXT_LEN];
        let claims = (0..100).filter(|_| {
            rng.fill(&mut junk);
            let mut attempt = Attempt::new(key.id(), &junk);
            attempt.is_inline = is_inline;
            keys.puncture(&attempt).is_ok()
        });
        claims.count() as u128
    };
    let started = Instant::now();
    let inline = granted(true);
    assert!((25..=26 + started.elapsed().as_millis() / 20).contains(&inline));
    assert!(granted(false) >= 99);
}

#[test]
fn a_callback_that_panics_stops_neither_rotation_nor_decapsulation() {
    let (notify, notices) = channel();
    let options = Options::default().capacity(8).failure_rate(1e-6);
    let options = options.decapsulation_threads(1).on_notice(move |notice| {
        drop(notify.send(notice));
        std::panic::resume_unwind(Box::new(()));
    });
    let keys = Server::start(options).unwrap();
    wait_for(&notices, is_ready);
    let record = record_of(server(keys.clone()), V1);
    let config = server(keys.clone()).build().unwrap();
    let mut endpoint = Endpoint::new(config, Instant::now(), SystemTime::now());
    let (mut bufs, (wake, woken)) = (AppRecvBufMap::default(), channel());
    endpoint.defer_early_keys(move || {
        let name = std::thread::current().name().map(String::from);
        wake.send(name).unwrap();
        std::panic::resume_unwind(Box::new(()));
    });
    let mut net = Net::new(client(V1).pacing(false), server(keys.clone()));
    for _ in 0..2 {
        Flight::capture(&mut net, &record).feed(&mut endpoint, &mut bufs);
        assert_eq!(
            woken.recv_timeout(PATIENCE).unwrap().unwrap(),
            "fs0rtt-decap"
        );
    }
    wear(&keys, record.public_key(), 8);
    wait_for(&notices, is_erased);
}
