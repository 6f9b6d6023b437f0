//! The bound on the time that a connection's plugins take.
//!
//! A unit is about one instruction. A limit on each call alone would let a plugin use all of it
//! in every call, so the plugins of a connection draw on one tank, which its work refills.

use std::time::Instant;

use revquic::extension::Context;
use wasmtime::{AsContext, AsContextMut, Store, Trap};

use super::Host;

pub(super) const TANK: u64 = 10_000_000;
const PER_PACKET: u64 = 20_000;
const PER_BYTE: u64 = 60;
/// For a chance to send, a timer, or a call from the application.
pub(super) const PER_TURN: u64 = 4_000;
/// Less, since one packet can hold a thousand.
pub(super) const PER_FRAME: u64 = 1_000;
const PER_MICROSECOND: u64 = 20;

/// What has been paid for already.
#[derive(Default)]
pub(crate) struct Meter {
    owed: u64,
    for_events: u64,
    for_traffic: u64,
    at: Option<Instant>,
}

/// Adding up the income takes a while, so that waits until the tank is half empty.
#[inline]
pub(super) fn top_up(store: &mut Store<Host>, cx: &Context<'_>, earned: u64) {
    let left = left(&*store);
    let meter = &mut store.data_mut().meter;
    meter.for_events = (meter.for_events + earned).min(TANK);
    let since = *meter.at.get_or_insert(cx.now());
    if left < TANK / 2 {
        let stats = cx.connection().stats();
        let for_traffic = ((stats.packets_sent + stats.packets_received).wrapping_mul(PER_PACKET))
            .wrapping_add((stats.bytes_sent + stats.bytes_received).wrapping_mul(PER_BYTE));
        let micros = cx.now().saturating_duration_since(since).as_micros();
        let income = u128::from(for_traffic.wrapping_sub(meter.for_traffic))
            + u128::from(meter.for_events)
            + micros * u128::from(PER_MICROSECOND);
        (meter.for_events, meter.for_traffic, meter.at) = (0, for_traffic, Some(cx.now()));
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

/// Makes a plugin pay for the host's work. Small amounts wait, as paying is work too.
#[inline]
pub(crate) fn charge(mut store: impl AsContextMut<Data = Host>, cost: u64) -> wasmtime::Result<()> {
    const MOST_OWED: u64 = 20_000;
    let mut store = store.as_context_mut();
    let owed = &mut store.data_mut().meter.owed;
    *owed += cost;
    if *owed > MOST_OWED {
        let cost = std::mem::take(owed);
        let rest = left(&store).checked_sub(cost).ok_or(Trap::OutOfFuel)?;
        set(&mut store, rest);
    }
    Ok(())
}
