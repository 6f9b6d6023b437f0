//! The fuzz targets on seeded random input.

use revquic::testing;
use revquic_sim::Rng;
use revquic_sim::script::fuzz;

fn run(target: fn(&[u8]), seeds: u64, max_len: usize) {
    for seed in 0..seeds {
        let mut rng = Rng::new(seed);
        let mut input = vec![0; rng.index(max_len)];
        rng.fill(&mut input);
        let outcome = std::panic::catch_unwind(|| target(&input));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

#[test]
fn streams_agree_with_the_model_whatever_the_hints_and_the_order() {
    run(fuzz::placement, 300, 3000);
}

#[test]
fn a_connection_survives_any_peer_and_any_application() {
    run(fuzz::connection, 500, 1500);
}

#[test]
fn the_codecs_survive_any_bytes() {
    for target in [testing::frames, testing::headers, testing::parameters] {
        run(target, 20_000, 80);
    }
}
