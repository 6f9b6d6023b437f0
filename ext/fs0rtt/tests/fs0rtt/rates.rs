//! Bloom false positives follow the formula, up to a key's capacity and beyond.

use revquic::early_key::{Attempt, KeyStore};
use revquic_fs0rtt::testing::Fixed;
use revquic_fs0rtt::{CIPHERTEXT_LEN, Size};
use revquic_sim::Rng;

#[test]
fn false_positives_follow_the_formula() {
    const CAPACITY: u32 = 1500;
    const PROBES: u32 = 40_000;
    let mut rng = Rng::new(3);
    for rate in [0.1, 0.01, 0.001] {
        let (keys, size) = (
            Fixed::new(CAPACITY, rate),
            Size::new(CAPACITY, rate).unwrap(),
        );
        let (id, mut ciphertext) = (*keys.current().unwrap().id(), [0; CIPHERTEXT_LEN]);
        for punctures in 1..=3 * CAPACITY {
            rng.fill(&mut ciphertext);
            let fails = keys.would_fail(ciphertext.first_chunk().unwrap());
            assert_eq!(
                keys.puncture(&Attempt::new(&id, &ciphertext)).is_err(),
                fails
            );
            if punctures % (CAPACITY / 2) != 0 {
                continue;
            }
            let failed = (0..PROBES).filter(|_| {
                rng.fill(&mut ciphertext[..16]);
                keys.would_fail(ciphertext.first_chunk().unwrap())
            });
            let failed = failed.count() as f64;
            let expected = size.failure_rate_after(punctures.into()) * f64::from(PROBES);
            // Which slots a tag has depends on the key, which is random. Both the filter's fill and
            // the probes get six standard deviations.
            let allowed = 0.2 * expected + 6.0 * expected.sqrt() + 4.0;
            assert!(
                (failed - expected).abs() < allowed,
                "{rate} at {punctures}: {failed}, not {expected}"
            );
        }
    }
}
