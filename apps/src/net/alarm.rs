//! Waking the event loop on time.
//!
//! `epoll_wait` counts in milliseconds, which is too coarse for pacing, so Linux gets a timer
//! descriptor. It is set only when the deadline moves closer. In a steady transfer the deadline
//! keeps moving away, and one early wake-up now and then is cheaper than a system call per wait.

use std::io;
use std::time::{Duration, Instant};

use mio::{Registry, Token};

#[derive(Debug)]
pub(super) struct Alarm {
    #[cfg(target_os = "linux")]
    timer: std::os::fd::OwnedFd,
    #[cfg(target_os = "linux")]
    set_for: Option<Instant>,
}

#[cfg(target_os = "linux")]
impl Alarm {
    pub(super) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
        use std::os::fd::AsRawFd;

        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        registry.register(
            &mut mio::unix::SourceFd(&timer.as_raw_fd()),
            token,
            mio::Interest::READABLE,
        )?;
        Ok(Self {
            timer,
            set_for: None,
        })
    }

    /// Makes the next wait end by `deadline`, and returns the timeout to give it.
    pub(super) fn arm(&mut self, deadline: Instant, now: Instant) -> io::Result<Option<Duration>> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};

        if !self
            .set_for
            .is_some_and(|set_for| now < set_for && set_for <= deadline)
        {
            let it_value = Timespec::try_from(deadline - now).map_err(io::Error::other)?;
            let time = Itimerspec {
                it_interval: Timespec::default(),
                it_value,
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time)?;
            self.set_for = Some(deadline);
        }
        Ok(None)
    }
}

#[cfg(not(target_os = "linux"))]
impl Alarm {
    pub(super) fn new(_: &Registry, _: Token) -> io::Result<Self> {
        Ok(Self {})
    }

    /// kqueue's own timeout is precise.
    pub(super) fn arm(&mut self, deadline: Instant, now: Instant) -> io::Result<Option<Duration>> {
        Ok(Some(deadline - now))
    }
}
