//! Random workloads on random networks: no wrong byte, stall, panic or leaked stream.
//!
//! `REVQUIC_SEEDS=17` or `REVQUIC_SEEDS=100..200` chooses the seeds of the quick test.

mod app;
mod scenario;

use std::ops::Range;
use std::panic::catch_unwind;

use revquic::{CloseReason, Event, Version};
use revquic_sim::*;

use self::app::App;
use self::scenario::Scenario;
use crate::util::*;

/// Virtual time after which a run counts as stalled. No timeout of the transport is shorter.
const PATIENCE: std::time::Duration = secs(3600);

fn run(seed: u64, version: Version) {
    let (mut scenario, mut pair) = Scenario::new(seed, version);
    let mut apps = Role::BOTH.map(|role| App::new(seed, role, &scenario.workload));
    let give_up = pair.now() + PATIENCE;
    loop {
        scenario.disturb(&mut pair);
        let now = pair.now();
        for app in &mut apps {
            if let Some(side) = pair.try_side(app.role) {
                app.act(side, now);
            }
        }
        if apps.iter().all(App::is_done)
            && Role::BOTH.iter().all(|&role| {
                pair.try_side(role)
                    .is_some_and(|side| side.is_established() && side.stream_count() == 0)
            })
        {
            break;
        }
        assert!(
            now < give_up,
            "stalled or leaked\n{}\n{apps:#?}",
            pair.describe()
        );
        let wakes = apps
            .iter()
            .filter_map(App::next_wake)
            .chain(scenario.next_fault());
        pair.step(wakes.fold(give_up, std::cmp::min));
    }

    // Nothing may be left in flight, and an orderly close has to empty both endpoints.
    pair.set_links(Link::default());
    pair.run_until(|pair| {
        Role::BOTH
            .iter()
            .all(|&role| pair.side(role).stats().in_flight == 0)
    });
    pair.run_for(secs(5));
    assert_open(&mut pair);
    let (closer, now) = (Role::BOTH[seed as usize % 2], pair.now());
    for role in Role::BOTH {
        let late = pair.side(role).events();
        assert!(
            !late
                .iter()
                .any(|event| matches!(event, Event::Readable(_) | Event::Delivered(_))),
            "{late:?}"
        );
    }
    pair.side(closer).close(CODE, b"", now);
    let reason = wait_for_close(&mut pair, closer.peer());
    assert!(
        matches!(reason, CloseReason::Application { code: CODE, .. }),
        "{reason}"
    );
    for role in Role::BOTH {
        let endpoint = &mut pair.host(role).endpoint;
        for handle in endpoint.handles().collect::<Vec<_>>() {
            endpoint.release(handle);
        }
    }
    pair.run_until(|pair| {
        Role::BOTH
            .iter()
            .all(|&role| pair.host(role).endpoint.is_empty())
    });
}

fn run_seeds(seeds: Range<u64>) {
    let mut failed = Vec::new();
    for seed in seeds {
        for &version in Version::ALL {
            if catch_unwind(|| run(seed, version)).is_err() {
                eprintln!("^ seed {seed} in {version}; repeat it with REVQUIC_SEEDS={seed}");
                failed.push((seed, version));
            }
        }
        if failed.len() >= 10 {
            break;
        }
    }
    assert!(failed.is_empty(), "failed seeds: {failed:?}");
}

#[test]
fn a_few_hundred_seeds() {
    let number = |text: &str| text.parse::<u64>().expect("REVQUIC_SEEDS is N or N..M");
    run_seeds(match std::env::var("REVQUIC_SEEDS") {
        Ok(text) => match text.split_once("..") {
            Some((start, end)) => number(start)..number(end),
            None => number(&text)..number(&text) + 1,
        },
        Err(_) => 0..300,
    });
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_seeds() {
    run_seeds(0..10_000);
}
