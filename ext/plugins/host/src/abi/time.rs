//! The time as plugins see it, and their timers.

use std::time::{Duration, Instant, SystemTime};

use unix_time::Instant as UnixInstant;

use super::guest::{Guest, Stop};

const MAX_TIMERS_PER_PLUGIN: usize = 64;
/// Between two rounds of a connection's timers, so that they cannot keep its thread awake.
const MIN_INTERVAL: Duration = Duration::from_micros(250);
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

/// Turns the time that the application gives into UNIX time, so simulated time works too.
pub(crate) struct Clock {
    pub(crate) now: Instant,
    anchor: (Instant, Duration),
}

impl Clock {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            now,
            anchor: (now, since_epoch),
        }
    }

    #[inline]
    fn since_epoch(&self, at: Instant) -> Duration {
        let (anchor, since_epoch) = self.anchor;
        match at.checked_duration_since(anchor) {
            Some(later) => since_epoch.saturating_add(later),
            None => since_epoch.saturating_sub(anchor - at),
        }
    }

    #[inline]
    pub(crate) fn unix(&self, at: Instant) -> UnixInstant {
        self.since_epoch(at).into()
    }

    #[inline]
    pub(crate) fn unix_now(&self) -> UnixInstant {
        self.unix(self.now)
    }

    fn instant(&self, at: UnixInstant) -> Instant {
        // Its nanoseconds may be more than a second.
        let nanos = Duration::from_nanos(at.subsec_nanos().into());
        let at = Duration::from_secs(at.secs()).saturating_add(nanos);
        self.now + at.saturating_sub(self.since_epoch(self.now)).min(MAX_DELAY)
    }
}

struct Timer {
    at: Instant,
    plugin: usize,
    id: u64,
    routine: u64,
    /// It fires in this round. One that is set during a round waits for the next.
    is_due: bool,
}

#[derive(Default)]
pub(crate) struct Timers {
    /// The earliest first.
    list: Vec<Timer>,
    not_before: Option<Instant>,
}

impl Timers {
    pub(crate) fn deadline(&self) -> Option<Instant> {
        Some(self.list.first()?.at).max(self.not_before)
    }

    pub(crate) fn begin_round(&mut self, now: Instant) {
        self.not_before = Some(now + MIN_INTERVAL);
        for timer in &mut self.list {
            timer.is_due = timer.at <= now;
        }
    }

    /// A plugin, and the number of its routine.
    pub(crate) fn next_due(&mut self) -> Option<(usize, u64)> {
        let index = self.list.iter().position(|timer| timer.is_due)?;
        let timer = self.list.remove(index);
        Some((timer.plugin, timer.routine))
    }

    pub(crate) fn keep_plugins(&mut self, count: usize) {
        self.list.retain(|timer| timer.plugin < count);
    }
}

pub(super) fn set_timer(
    guest: &mut Guest<'_>,
    at: UnixInstant,
    id: u64,
    routine: u64,
) -> Result<i64, Stop> {
    cancel_timer(guest, id)?;
    let (at, plugin) = (guest.host.clock.instant(at), guest.plugin);
    let list = &mut guest.host.timers.list;
    if list.iter().filter(|timer| timer.plugin == plugin).count() == MAX_TIMERS_PER_PLUGIN {
        return Err(Stop::refused(format!(
            "more than {MAX_TIMERS_PER_PLUGIN} timers"
        )));
    }
    let timer = Timer {
        at,
        plugin,
        id,
        routine,
        is_due: false,
    };
    list.insert(list.partition_point(|other| other.at <= at), timer);
    Ok(0)
}

pub(super) fn cancel_timer(guest: &mut Guest<'_>, id: u64) -> Result<i64, Stop> {
    guest.may_change("changing a timer")?;
    let list = &mut guest.host.timers.list;
    guest.memory.spent += 20 * list.len() as u64;
    list.retain(|timer| (timer.plugin, timer.id) != (guest.plugin, id));
    Ok(0)
}
