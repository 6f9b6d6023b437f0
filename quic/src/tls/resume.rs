//! Session tickets: what a server seals into one, and what a client saves with one.
//!
//! Resumption skips every certificate check, so both sides bind a ticket to all that those checks
//! depended on. BoringSSL does none of this by itself.

use std::sync::atomic::{AtomicU64, Ordering};

use super::SharedKeys;
use super::replay::{self, Register, Stamp};
use super::secret::{Wiped, fingerprint};
use crate::base::rng::secure_bytes;
use crate::ffi::ssl_hooks::OpenedTicket;

pub(super) const TICKET_LIFETIME_SECS: u32 = 2 * 24 * 3600;
const OWN_KEY_LIFETIME_SECS: u64 = 24 * 3600;
/// A session holds the client's chain. A larger one would not fit the ClientHello that returns it.
const MAX_SESSION_LEN: usize = 12 * 1024;
const PURPOSE: &[u8] = b"session ticket 1";
const SAVED_FORMAT: u8 = 1;

/// A server's ticket state, shared by all of its connections and threads.
pub(super) struct Issuer {
    keys: SharedKeys,
    /// For keys that we made and so must rotate: the period that the current one belongs to.
    key_period: Option<AtomicU64>,
    /// Present if early data is enabled.
    register: Option<Register>,
}

/// The terms on which one connection accepts and issues tickets.
#[derive(Default)]
pub(super) struct Terms {
    /// Covers the QUIC version, the server name and the client authentication policy.
    binding: [u8; 32],
    offers_early_data: bool,
    /// The transport's context, and the parity that is put before it for BoringSSL.
    ///
    /// BoringSSL accepts early data only if the context equals the one in the ticket. So we refuse
    /// by flipping the ticket's parity. Disabling early data would disable it in the next ticket.
    context: Vec<u8>,
    parity: u8,
}

impl Terms {
    pub(super) fn new(
        policy: &[u8],
        version: u32,
        server_name: Option<&str>,
        offers_early_data: bool,
        context: &[u8],
    ) -> Self {
        let name = server_name.unwrap_or_default().as_bytes();
        let binding = fingerprint([policy, &version.to_be_bytes(), name]);
        Self {
            binding,
            offers_early_data,
            context: context.to_vec(),
            parity: 0,
        }
    }

    pub(super) fn early_data_context(&self) -> Vec<u8> {
        [&[self.parity][..], &self.context].concat()
    }
}

impl Issuer {
    pub(super) fn new(keys: Option<SharedKeys>, early_data: bool) -> Self {
        Self {
            key_period: keys.is_none().then(AtomicU64::default),
            keys: keys.unwrap_or_else(SharedKeys::random),
            register: early_data.then(|| Register::new(replay::DEFAULT_CAPACITY)),
        }
    }

    pub(super) fn seal(&self, terms: &Terms, session: &[u8], now_secs: u64) -> Option<Vec<u8>> {
        if session.len() > MAX_SESSION_LEN {
            return None;
        }
        if let Some(period) = &self.key_period {
            let current = now_secs / OWN_KEY_LIFETIME_SECS;
            if period.fetch_max(current, Ordering::Relaxed) < current {
                self.keys.rotate(&secure_bytes());
            }
        }
        let stamp = self
            .register
            .as_ref()
            .map(Register::issue)
            .unwrap_or_default();
        let plain = Wiped([&stamp[..], &[terms.parity], session].concat());
        Some(self.keys.seal(PURPOSE, &terms.binding, &plain))
    }

    pub(super) fn open(&self, terms: &mut Terms, ticket: &[u8]) -> Option<OpenedTicket> {
        let plain = Wiped(self.keys.open(PURPOSE, &terms.binding, ticket)?);
        let (stamp, rest): (&Stamp, _) = plain.split_first_chunk()?;
        let (parity, session) = rest.split_first()?;
        let first_use = terms.offers_early_data
            && self
                .register
                .as_ref()
                .is_some_and(|register| register.redeem(stamp));
        terms.parity = parity ^ u8::from(!first_use);
        Some(OpenedTicket {
            session: session.to_vec(),
            early_data_context: terms.early_data_context(),
        })
    }
}

/// What a client keeps: the format, a hash, the key exchange group and the session.
///
/// The hash covers the session as well, since a damaged secret would fail the next handshake.
pub(super) fn save(policy: &[u8], name: &str, group: u16, session: &[u8]) -> Vec<u8> {
    let group = group.to_be_bytes();
    let hash = fingerprint([policy, name.as_bytes(), &group, session]);
    [&[SAVED_FORMAT][..], &hash, &group, session].concat()
}

/// The group and session in `saved`, if that is intact and was saved under this policy and name.
pub(super) fn restore<'a>(policy: &[u8], name: &str, saved: &'a [u8]) -> Option<(u16, &'a [u8])> {
    let (hash, rest) = saved.strip_prefix(&[SAVED_FORMAT])?.split_first_chunk()?;
    let (group, session) = rest.split_first_chunk()?;
    (*hash == fingerprint([policy, name.as_bytes(), group, session]))
        .then_some((u16::from_be_bytes(*group), session))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_that_we_made_are_rotated_daily() {
        for (keys, rotated) in [(None, true), (Some(SharedKeys::random()), false)] {
            let issuer = Issuer::new(keys, false);
            let mut terms = Terms::default();
            let seal_on = |day| issuer.seal(&Terms::default(), b"s", day * OWN_KEY_LIFETIME_SECS);
            let ticket = seal_on(100).unwrap();
            for day in [100, 101, 101, 102, 101, 103] {
                seal_on(day);
            }
            assert_eq!(issuer.open(&mut terms, &ticket).unwrap().session, b"s");
            seal_on(104);
            assert_eq!(issuer.open(&mut terms, &ticket).is_none(), rotated);
        }
    }
}
