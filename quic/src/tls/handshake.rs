//! Our side of the conversation with BoringSSL while it runs a handshake.

use std::collections::VecDeque;
use std::sync::Arc;

use boring::error::ErrorStack;
use boring::ssl::SslSession;

use super::context::Shared;
use super::error::{alert, describe, list, quote};
use super::name::Name;
use super::resume::Terms;
use super::secret::Wiped;
use super::verify::verify;
use super::{CipherSuite, HelloDigest, HelloFacts, Identity, Level, Secret, Step, TlsError};
use crate::ffi::ssl_hooks::{ClientHello, Hooks, OpenedTicket};

const ALPN_EXTENSION: u16 = 16;
const PRE_SHARED_KEY_EXTENSION: u16 = 41;
const EARLY_DATA_EXTENSION: u16 = 42;
const TRANSPORT_PARAMS_EXTENSION: u16 = 57;

/// How far a server is with the first ClientHello.
pub(super) enum Hello {
    Awaited,
    Paused { offers_early_data: bool },
    Accepted(Terms),
}

pub(super) struct Handshake {
    pub(super) shared: Arc<Shared>,
    /// The server's name: the one wanted by us as a client, or the one that a client asked for.
    pub(super) name: Option<Name>,
    pub(super) hello: Hello,
    pub(super) facts: Option<Box<HelloFacts>>,
    /// A server's, once the resolver has been asked.
    pub(super) identity: Option<Identity>,
    pub(super) steps: VecDeque<Step>,
    pub(super) exporter: Option<Secret>,
    /// Only the newest, so that a flood of tickets costs no memory.
    pub(super) session: Option<SslSession>,
    key_log_lines: Vec<Wiped>,
    alert: Option<u8>,
    /// Set by a hook that knows more about the failure than BoringSSL will say.
    failure: Option<TlsError>,
}

impl Handshake {
    pub(super) fn new(shared: Arc<Shared>, name: Option<Name>) -> Self {
        Self {
            shared,
            name,
            hello: Hello::Awaited,
            facts: None,
            identity: None,
            steps: VecDeque::new(),
            exporter: None,
            session: None,
            key_log_lines: Vec::new(),
            alert: None,
            failure: None,
        }
    }

    /// Calls the user's key log, now that no C frame is on the stack.
    pub(super) fn flush_key_log(&mut self) {
        if let Some(log) = &self.shared.options.key_log {
            for line in std::mem::take(&mut self.key_log_lines) {
                log(str::from_utf8(&line).unwrap_or_default());
            }
        }
    }

    fn choose_protocol<'a>(&self, offered: &'a [u8]) -> Option<&'a [u8]> {
        let ours = &self.shared.options.alpn;
        ours.iter()
            .find_map(|ours| protocols(offered).find(|name| name == ours))
    }

    pub(super) fn explain(&mut self, stack: &ErrorStack) -> TlsError {
        self.failure.take().unwrap_or_else(|| {
            let alert = self.alert.unwrap_or(alert::INTERNAL_ERROR);
            let names_params = |error: &boring::error::Error| {
                error.data().is_some_and(|data| data == "extension 57")
            };
            if alert == alert::MISSING_EXTENSION && stack.errors().iter().any(names_params) {
                return TlsError::new(alert, "the peer sent no QUIC transport parameters");
            }
            TlsError::new(alert, describe(stack))
        })
    }
}

/// The names in an ALPN list.
fn protocols(mut encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&len, rest) = encoded.split_first()?;
        let (name, rest) = rest.split_at_checked(len.into())?;
        encoded = rest;
        Some(name)
    })
}

impl Hooks for Handshake {
    fn secret(&mut self, write: bool, level: Level, suite: u16, secret: &[u8]) -> bool {
        let (Some(suite), Some(secret)) = (CipherSuite::from_id(suite), Secret::new(secret)) else {
            return false;
        };
        let step = if write {
            Step::WriteSecret
        } else {
            Step::ReadSecret
        };
        self.steps.push_back(step(level, suite, secret));
        true
    }

    fn write(&mut self, level: Level, data: &[u8]) {
        match self.steps.back_mut() {
            Some(Step::Write(last, pending)) if *last == level => pending.extend_from_slice(data),
            _ => self.steps.push_back(Step::Write(level, data.to_vec())),
        }
    }

    fn alert(&mut self, alert: u8) {
        self.alert.get_or_insert(alert);
    }

    fn log_secret(&mut self, line: &str) {
        const PREFIX: &str = "EXPORTER_SECRET ";
        // The client's random value comes first, in 64 hex digits and a space.
        if let Some(hex) = line.strip_prefix(PREFIX).and_then(|rest| rest.get(65..)) {
            self.exporter = Secret::from_hex(hex.as_bytes());
        }
        if self.shared.options.key_log.is_some() {
            self.key_log_lines.push(Wiped(line.into()));
        }
    }

    fn verify(&mut self, chain: &[&[u8]]) -> Result<u64, u8> {
        let options = &self.shared.options;
        let trust = options.trust.as_ref().ok_or(alert::INTERNAL_ERROR)?;
        let Some(store) = trust.store() else {
            return Ok(u64::MAX);
        };
        let name = self.name.as_ref().filter(|_| !options.server);
        verify(store, chain, name).map_err(|error| self.failure.insert(error).alert())
    }

    fn new_session(&mut self, session: SslSession) {
        self.session = Some(session);
    }

    fn client_hello(&mut self, hello: &ClientHello<'_>) -> bool {
        if let Hello::Awaited = self.hello {
            // A malformed name counts as none, so it never reaches a resolver or a log.
            self.name = hello
                .server_name()
                .and_then(|name| Name::parse(str::from_utf8(name).ok()?).ok());
            let offers_early_data = hello.extension(EARLY_DATA_EXTENSION).is_some();
            self.hello = Hello::Paused { offers_early_data };
            if self.shared.options.notes_hellos {
                let offered = hello
                    .extension(ALPN_EXTENSION)
                    .and_then(|list| list.get(2..));
                let alpn = offered.and_then(|offered| self.choose_protocol(offered));
                self.facts = Some(Box::new(HelloFacts {
                    digest: HelloDigest::new(hello.body()),
                    alpn: alpn.unwrap_or_default().to_vec(),
                    offers_ticket: hello.extension(PRE_SHARED_KEY_EXTENSION).is_some(),
                    offers_early_data,
                }));
            }
            let params = hello.extension(TRANSPORT_PARAMS_EXTENSION);
            self.steps
                .push_back(Step::ClientHello(params.map(<[u8]>::to_vec)));
        }
        matches!(self.hello, Hello::Accepted(_))
    }

    fn select_alpn<'a>(&mut self, offered: &'a [u8]) -> Option<&'a [u8]> {
        let choice = self.choose_protocol(offered);
        if choice.is_none() {
            let message = format!(
                "no application protocol (ALPN) in common: the client offers {}",
                list(protocols(offered).map(quote))
            );
            self.failure = Some(TlsError::new(alert::NO_APPLICATION_PROTOCOL, message));
        }
        choice
    }

    fn seal_ticket(&mut self, session: &[u8], now: u64) -> Option<Vec<u8>> {
        let Hello::Accepted(terms) = &self.hello else {
            return None;
        };
        self.shared.issuer.as_ref()?.seal(terms, session, now)
    }

    fn open_ticket(&mut self, ticket: &[u8]) -> Option<OpenedTicket> {
        let Hello::Accepted(terms) = &mut self.hello else {
            return None;
        };
        self.shared.issuer.as_ref()?.open(terms, ticket)
    }
}
