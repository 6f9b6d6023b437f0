//! The bound on the time that a connection's plugins take.
//!
//! A unit is about one instruction. A limit on each call alone would let a plugin use all of it
//! in every call, so the plugins of a connection draw on one tank, which its work refills.

use std::time::Instant;

use revquic::extension::Context;
use wasmtime::{AsContext, AsContextMut, Store, Trap};

use super::Host;

pub(super) const TANK: u64 = 10_000_000;
const PER_PACKET: u64 = 100_000;
const PER_EVENT: u64 = 4_000;
const PER_MICROSECOND: u64 = 20;

/// What has been paid for already.
#[derive(Default)]
pub(crate) struct Meter {
    unpaid_events: u64,
    packets: u64,
    at: Option<Instant>,
}

/// Adding up the income takes a while, so that waits until the tank is half empty.
#[inline]
pub(super) fn top_up(store: &mut Store<Host>, cx: &Context<'_>) {
    let left = left(&*store);
    let meter = &mut store.data_mut().meter;
    meter.unpaid_events += 1;
    let since = *meter.at.get_or_insert(cx.now());
    if left < TANK / 2 {
        let stats = cx.connection().stats();
        let packets = stats.packets_sent + stats.packets_received;
        let micros = cx.now().saturating_duration_since(since).as_micros();
        let income = u128::from(packets.saturating_sub(meter.packets)) * u128::from(PER_PACKET)
            + u128::from(meter.unpaid_events) * u128::from(PER_EVENT)
            + micros * u128::from(PER_MICROSECOND);
        *meter = Meter {
            unpaid_events: 0,
            packets,
            at: Some(cx.now()),
        };
        set(store, (u128::from(left) + income).min(TANK.into()) as u64);
    }
}

#[inline]
pub(super) fn left(store: impl AsContext) -> u64 {
    store.as_context().get_fuel().unwrap_or(0)
}

#[inline]
pub(super) fn set(mut store: impl AsContextMut, fuel: u64) {
    let is_metered = store.as_context_mut().set_fuel(fuel).is_ok();
    debug_assert!(is_metered);
}

/// Makes a plugin pay for the host's work.
#[inline]
pub(crate) fn charge(mut store: impl AsContextMut, cost: u64) -> wasmtime::Result<()> {
    let rest = left(&store).checked_sub(cost).ok_or(Trap::OutOfFuel)?;
    set(&mut store, rest);
    Ok(())
}
