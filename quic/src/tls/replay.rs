//! The register that lets each ticket carry early data once.
//!
//! Tickets are numbered as they are issued, and the register keeps one bit for each of the newest.
//! Whatever it cannot vouch for is refused: a ticket that is too old, or that another register
//! issued, as on another server or before a restart. So it never fills up and never guesses.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::rng::secure_bytes;

/// 1 MiB of bits.
pub(super) const DEFAULT_CAPACITY: usize = 1 << 23;

const ISSUER_LEN: usize = 16;

/// The issuing register, then the ticket's number.
pub(super) type Stamp = [u8; ISSUER_LEN + 8];

pub(super) struct Register {
    max_words: usize,
    window: Mutex<Window>,
}

struct Window {
    issuer: [u8; ISSUER_LEN],
    process: u32,
    issued: u64,
    /// How many words have left `unused` at the front.
    retired_words: u64,
    unused: VecDeque<u64>,
}

impl Window {
    fn new(process: u32) -> Self {
        Self {
            issuer: secure_bytes(),
            process,
            issued: 0,
            retired_words: 0,
            unused: VecDeque::new(),
        }
    }
}

impl Register {
    pub(super) fn new(capacity: usize) -> Self {
        let window = Mutex::new(Window::new(std::process::id()));
        Self {
            max_words: capacity.div_ceil(64),
            window,
        }
    }

    fn window(&self) -> MutexGuard<'_, Window> {
        let process = std::process::id();
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        // A forked child would otherwise accept once more what its parent accepts.
        if window.process != process {
            *window = Window::new(process);
        }
        window
    }

    pub(super) fn issue(&self) -> Stamp {
        let mut window = self.window();
        let number = window.issued;
        window.issued += 1;
        if number.is_multiple_of(64) {
            if window.unused.len() == self.max_words {
                window.unused.pop_front();
                window.retired_words += 1;
            }
            window.unused.push_back(u64::MAX);
        }
        let mut stamp = Stamp::default();
        stamp[..ISSUER_LEN].copy_from_slice(&window.issuer);
        stamp[ISSUER_LEN..].copy_from_slice(&number.to_be_bytes());
        stamp
    }

    /// True at most once for any stamp.
    pub(super) fn redeem(&self, stamp: &Stamp) -> bool {
        let [issuer @ .., a, b, c, d, e, f, g, h] = *stamp;
        let number = u64::from_be_bytes([a, b, c, d, e, f, g, h]);
        let mut window = self.window();
        if issuer != window.issuer {
            return false;
        }
        let word = (number / 64)
            .checked_sub(window.retired_words)
            .and_then(|index| window.unused.get_mut(usize::try_from(index).ok()?));
        let Some(word) = word else { return false };
        let bit = 1 << (number % 64);
        let unused = *word & bit != 0;
        *word &= !bit;
        unused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_past_the_window_are_refused_and_the_rest_work_once() {
        let register = Register::new(256);
        let stamps: Vec<_> = (0..1024).map(|_| register.issue()).collect();
        assert_eq!(register.window().unused.len(), 4);
        for (number, stamp) in stamps.iter().enumerate() {
            assert_eq!(register.redeem(stamp), number >= 768, "stamp {number}");
            assert!(!register.redeem(stamp));
        }
    }

    #[test]
    fn racing_threads_redeem_each_stamp_once_between_them() {
        let register = Register::new(DEFAULT_CAPACITY);
        let stamps: Vec<_> = (0..2000).map(|_| register.issue()).collect();
        let redeem_all = || stamps.iter().filter(|stamp| register.redeem(stamp)).count();
        let redeemed: usize = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..4).map(|_| scope.spawn(redeem_all)).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .sum()
        });
        assert_eq!(redeemed, stamps.len());
    }

    #[test]
    fn a_copy_in_another_process_starts_afresh() {
        let register = Register::new(64);
        let stamp = register.issue();
        register.window().process ^= 1;
        register.issue();
        assert!(!register.redeem(&stamp));
    }
}
