//! Key generation. The master secret, `γ` and `g`, lasts only as long as it does.
//!
//! It opens even punctured ciphertexts, so all that depends on it stays on stacks, in [`Vault`]s.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use crate::comb::Comb;
use crate::curve::{G1, G2, Scalar, Sum};
use crate::kem::{OUTSIDER, PublicKey, Slot, identity, random};
use crate::slots::Slots;
use crate::system::Vault;
use crate::{Size, lock};

/// Slots that share one inversion in each field.
const BATCH: usize = 256;

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) slots_done: AtomicU64,
    pub(crate) cancelled: AtomicBool,
    #[cfg(feature = "testing")]
    pub(crate) spy: Option<crate::testing::Spy>,
}

/// Waits for up to `threads` threads to do the work.
pub(crate) fn generate(
    size: Size,
    threads: usize,
    progress: &Progress,
) -> Result<(PublicKey, Slots), String> {
    let mut slots = Slots::new(size.slots())
        .ok_or_else(|| format!("cannot allocate {} bytes", size.secret_bytes()))?;
    let make = |vault: &Vault| {
        let scalar = || Scalar::from_wide(&random());
        let (gamma, g, h) = (
            scalar(),
            G1::generator() * scalar(),
            G2::generator() * scalar(),
        );
        let comb = Comb::new(g);
        vault.assert_holds(&gamma);
        vault.assert_holds(&comb);
        #[cfg(feature = "testing")]
        if let Some(spy) = &progress.spy {
            spy([gamma.inverted_limbs(), g.inverted_limbs()]);
        }
        let batches = Mutex::new((0..).step_by(BATCH).zip(slots.chunks_mut(BATCH)));
        let work = |vault: &Vault| {
            let next = || lock(&batches).next();
            while !progress.cancelled.load(Ordering::Relaxed)
                && let Some((first, batch)) = next()
            {
                extract(&gamma, &comb, first, batch, vault);
                (progress.slots_done).fetch_add(batch.len() as u64, Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // With fewer threads it only takes longer.
                let _ = Vault::thread().spawn_scoped(scope, || Vault::run(work));
            }
            work(vault);
        });
        let powers = std::iter::successors(Some(h), |&power| Some(power * gamma));
        let powers: Vec<_> = powers.take(size.parts + 1).collect();
        let outsider = g * (gamma + identity(OUTSIDER)).inverse();
        PublicKey::encode(size, g * gamma, outsider, &powers)
    };
    let public = thread::scope(|scope| {
        let thread = Vault::thread().spawn_scoped(scope, || Vault::run(make));
        let thread = thread.map_err(|error| error.to_string())?;
        thread.join().map_err(|_| "its thread panicked".to_owned())
    })?;
    if progress.cancelled.load(Ordering::Relaxed) {
        return Err("cancelled".into());
    }
    Ok((PublicKey::decode(&public)?, slots))
}

/// Sets each slot to `g / (γ + x)`.
fn extract(gamma: &Scalar, comb: &Comb, first: u64, slots: &mut [Slot], vault: &Vault) {
    let len = slots.len();
    // Each divisor, with the product of those before it.
    let mut divisors = [[Scalar::default(); 2]; BATCH];
    let (mut sums, mut points) = ([Sum::default(); BATCH], [G1::default(); BATCH]);
    vault.assert_holds(&divisors);
    let (divisors, sums, points) = (&mut divisors[..len], &mut sums[..len], &mut points[..len]);
    let mut product = Scalar::one();
    for (entry, slot) in divisors.iter_mut().zip(first..) {
        *entry = [*gamma + identity(slot), product];
        product = product * entry[0];
    }
    let mut inverse = product.inverse();
    for (sum, &[divisor, before]) in sums.iter_mut().zip(divisors.iter()).rev() {
        *sum = comb.times(inverse * before);
        inverse = inverse * divisor;
    }
    Sum::normalize(sums, points);
    for (slot, point) in slots.iter_mut().zip(points.iter()) {
        *slot = point.to_bytes();
    }
}
