//! One connection's TLS: handshake bytes in, handshake bytes and secrets out.

use std::collections::VecDeque;
use std::ffi::CString;

use smallvec::SmallVec;

use super::error::alert;
use super::handshake::{Handshake, Hello};
use super::name::Name;
use super::resume::{self, Terms};
use super::secret::Wiped;
use super::{CipherSuite, Context, HelloFacts, Identity, KeyExchange, Level, Secret, TlsError};
use crate::ffi::ssl::{Progress, Ssl};

/// HKDF's limit with SHA-256, applied to every suite so that callers need not care which is used.
const MAX_EXPORT_LEN: usize = 255 * 32;
/// What is left of 255 bytes after "tls13 ".
const MAX_LABEL_LEN: usize = 249;

/// What the transport must do or know next.
#[derive(Debug)]
pub(crate) enum Step {
    /// Send these bytes in CRYPTO frames.
    Write(Level, Vec<u8>),
    ReadSecret(Level, CipherSuite, Secret),
    WriteSecret(Level, CipherSuite, Secret),
    /// Server, once: the client's transport parameters. Answer with [`Session::accept_hello`].
    ClientHello(Option<Vec<u8>>),
    /// Client: the handshake goes on without the early data.
    EarlyDataRejected,
    Complete,
    /// Client: pass these secret bytes to a later [`Session::client`] to resume.
    Ticket(Vec<u8>),
}

pub(crate) struct Session {
    /// A server drops this after the handshake. A client needs it to receive tickets.
    engine: Option<Box<Engine>>,
    steps: VecDeque<Step>,
    /// Whether `poll` has anything to hand to BoringSSL.
    has_input: bool,
    complete: bool,
    error: Option<TlsError>,
    server_name: Option<Box<str>>,
    alpn: SmallVec<[u8; 16]>,
    peer_chain: Box<[Vec<u8>]>,
    resumed: bool,
    early_data_accepted: bool,
    key_exchange: Option<KeyExchange>,
    /// A server's exporter master secret, once the engine is gone.
    exporter: Option<Secret>,
}

struct Engine {
    ssl: Ssl,
    handshake: Handshake,
}

impl Session {
    /// `resume` comes from [`Step::Ticket`]; one that does not fit is ignored.
    pub(crate) fn client(
        context: &Context,
        name: &str,
        params: &[u8],
        resume: Option<&[u8]>,
    ) -> Result<Self, TlsError> {
        let shared = &context.0;
        if shared.options.server {
            return Err(TlsError::local("a server's configuration cannot connect"));
        }
        let name = Name::parse(name).map_err(TlsError::local)?;
        let mut ssl = Ssl::new(&shared.ssl).map_err(TlsError::library)?;
        ssl.set_transport_params(params)
            .map_err(TlsError::library)?;
        if let Name::Dns(name) = &name {
            let name = CString::new(name.as_str()).expect("a parsed name has no NUL");
            ssl.set_server_name(&name).map_err(TlsError::library)?;
        }
        if let Some(identity) = &shared.options.identity {
            ssl.add_credential(identity.credential())
                .map_err(TlsError::library)?;
        }
        let text = name.to_string();
        if let Some((group, session)) =
            resume.and_then(|saved| resume::restore(&shared.policy, &text, saved))
        {
            ssl.offer_session(session);
            // A HelloRetryRequest would cost the early data, so bring a share for last time's
            // group. The favourite's stays, in case the server has learnt it since.
            if let Some(rank) = shared.groups.iter().position(|&ours| ours == group) {
                let shares = [shared.groups[0], group];
                ssl.set_key_shares(&shares[..=rank.min(1)])
                    .map_err(TlsError::library)?;
            }
        }
        let mut session = Self::new(ssl, Handshake::new(shared.clone(), Some(name)));
        session.server_name = Some(text.into());
        session.has_input = true;
        Ok(session)
    }

    pub(crate) fn server(context: &Context) -> Result<Self, TlsError> {
        if !context.0.options.server {
            return Err(TlsError::local(
                "a client's configuration cannot accept connections",
            ));
        }
        let ssl = Ssl::new(&context.0.ssl).map_err(TlsError::library)?;
        Ok(Self::new(ssl, Handshake::new(context.0.clone(), None)))
    }

    fn new(ssl: Ssl, handshake: Handshake) -> Self {
        Self {
            engine: Some(Box::new(Engine { ssl, handshake })),
            steps: VecDeque::new(),
            has_input: false,
            complete: false,
            error: None,
            server_name: None,
            alpn: SmallVec::new(),
            peer_chain: Box::default(),
            resumed: false,
            early_data_accepted: false,
            key_exchange: None,
            exporter: None,
        }
    }

    /// Takes the next CRYPTO bytes of [`Self::read_level`]. Call [`Self::poll`] afterwards.
    pub(crate) fn provide(&mut self, level: Level, data: &[u8]) -> Result<(), TlsError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        if data.is_empty() {
            return Ok(());
        }
        let unexpected = |message| TlsError::new(alert::UNEXPECTED_MESSAGE, message);
        let result = match &mut self.engine {
            None => Err(unexpected(
                "the client sent a TLS message after the handshake",
            )),
            Some(engine) if engine.ssl.read_level() != level => Err(unexpected(
                "the peer sent a TLS message at the wrong encryption level",
            )),
            Some(engine) => engine.ssl.provide(level, data).map_err(|_| {
                TlsError::new(
                    alert::ILLEGAL_PARAMETER,
                    "the peer's TLS messages are too large",
                )
            }),
        };
        self.has_input = true;
        self.error = result.clone().err();
        result
    }

    pub(crate) fn read_level(&self) -> Level {
        self.engine
            .as_ref()
            .map_or(Level::Application, |engine| engine.ssl.read_level())
    }

    /// The next step. A failure comes after the steps that preceded it, and then every time.
    pub(crate) fn poll(&mut self) -> Result<Option<Step>, TlsError> {
        if self.steps.is_empty() && self.error.is_none() && std::mem::take(&mut self.has_input) {
            self.error = self.advance().err();
        }
        let step = self.steps.pop_front();
        if self.steps.is_empty() {
            self.steps = VecDeque::new();
        }
        match (step, &self.error) {
            (None, Some(error)) => Err(error.clone()),
            (step, _) => Ok(step),
        }
    }

    fn advance(&mut self) -> Result<(), TlsError> {
        let Some(engine) = &mut self.engine else {
            return Ok(());
        };
        let Engine { ssl, handshake } = &mut **engine;
        let progress = ssl.advance(handshake);
        handshake.flush_key_log();
        self.steps = std::mem::take(&mut handshake.steps);
        match progress.map_err(|stack| handshake.explain(&stack))? {
            Progress::NeedsData => {}
            Progress::Paused => {
                self.server_name = handshake.name.as_ref().map(|name| name.to_string().into());
            }
            Progress::EarlyDataRejected => {
                self.steps.push_back(Step::EarlyDataRejected);
                self.has_input = true;
            }
            Progress::Complete => {
                self.steps.push_back(Step::Complete);
                self.complete = true;
            }
        }

        self.alpn = SmallVec::from_slice(ssl.alpn());
        // A server has decided all this once it has answered. A client that sends early data would
        // get the previous connection's values until the end.
        let server = handshake.shared.options.server;
        if self.key_exchange.is_none() && (self.complete || server && handshake.exporter.is_some())
        {
            self.resumed = ssl.is_resumed();
            self.early_data_accepted = ssl.early_data_accepted();
            self.key_exchange = KeyExchange::from_id(ssl.group());
        }
        // Before the end, only a chain from a ticket has been authenticated.
        if self.peer_chain.is_empty() && (self.complete || self.resumed) {
            self.peer_chain = ssl.peer_chain().into_iter().map(<[u8]>::to_vec).collect();
        }
        if let (Some(session), Some(name)) = (handshake.session.take(), &self.server_name) {
            let session = Wiped(session.to_der().map_err(TlsError::library)?);
            let saved = resume::save(&handshake.shared.policy, name, ssl.group(), &session);
            self.steps.push_back(Step::Ticket(saved));
        }
        if server && self.complete {
            self.exporter = handshake.exporter.take();
            self.engine = None;
        }
        Ok(())
    }

    /// Answers [`Step::ClientHello`] with our transport parameters. Call [`Self::poll`] afterwards.
    ///
    /// A ticket resumes only under the `version` that issued it, and carries early data only under
    /// the same `early_data_context`.
    pub(crate) fn accept_hello(
        &mut self,
        params: &[u8],
        version: u32,
        early_data_context: &[u8],
    ) -> Result<(), TlsError> {
        let identity = self.identity();
        let out_of_turn = || TlsError::local("no ClientHello is waiting for an answer");
        let Engine { ssl, handshake } = &mut **self.engine.as_mut().ok_or_else(out_of_turn)?;
        let Hello::Paused { offers_early_data } = handshake.hello else {
            return Err(out_of_turn());
        };
        let (shared, name) = (&handshake.shared, self.server_name.as_deref());
        let Some(identity) = identity else {
            let message = format!(
                "no certificate for {}",
                name.unwrap_or("a client without SNI")
            );
            return Err(TlsError::new(alert::UNRECOGNIZED_NAME, message));
        };
        let terms = Terms::new(
            &shared.policy,
            version,
            name,
            offers_early_data,
            early_data_context,
        );
        ssl.add_credential(identity.credential())
            .and_then(|()| ssl.set_transport_params(params))
            .and_then(|()| ssl.set_early_data_context(&terms.early_data_context()))
            .map_err(TlsError::library)?;
        handshake.hello = Hello::Accepted(terms);
        self.has_input = true;
        Ok(())
    }

    /// What a server will show, from [`Step::ClientHello`] on.
    pub(crate) fn identity(&mut self) -> Option<Identity> {
        let handshake = &mut self.engine.as_mut()?.handshake;
        if handshake.identity.is_none() {
            handshake.identity = handshake.shared.identity_for(self.server_name.as_deref());
        }
        handshake.identity.clone()
    }

    pub(crate) fn take_hello_facts(&mut self) -> Option<HelloFacts> {
        Some(*self.engine.as_mut()?.handshake.facts.take()?)
    }

    pub(crate) fn asked_for_second_hello(&self) -> bool {
        (self.engine.as_ref()).is_some_and(|engine| engine.ssl.used_hello_retry_request())
    }

    /// Changes our transport parameters, if they have not been sent yet.
    pub(crate) fn replace_params(&mut self, params: &[u8]) -> Result<(), TlsError> {
        self.engine.as_mut().map_or(Ok(()), |engine| {
            engine
                .ssl
                .set_transport_params(params)
                .map_err(TlsError::library)
        })
    }

    /// A client's view of the server's transport parameters, from [`Step::Complete`] on.
    pub(crate) fn peer_params(&self) -> Option<&[u8]> {
        let engine = self.engine.as_ref().filter(|_| self.complete)?;
        Some(engine.ssl.peer_transport_params())
    }

    /// Empty until it is negotiated. While a client sends early data, it is the ticket's.
    pub(crate) fn alpn(&self) -> &[u8] {
        &self.alpn
    }

    /// In lower case, without a final dot or brackets.
    pub(crate) fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    pub(crate) fn peer_chain(&self) -> &[Vec<u8>] {
        &self.peer_chain
    }

    pub(crate) fn is_resumed(&self) -> bool {
        self.resumed
    }

    pub(crate) fn early_data_accepted(&self) -> bool {
        self.early_data_accepted
    }

    pub(crate) fn key_exchange(&self) -> Option<KeyExchange> {
        self.key_exchange
    }

    /// The exporter of RFC 8446 section 7.5.
    pub(crate) fn export(
        &self,
        out: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), TlsError> {
        if !self.complete {
            return Err(TlsError::local(
                "keys cannot be exported before the handshake completes",
            ));
        }
        if out.len() > MAX_EXPORT_LEN || label.len() > MAX_LABEL_LEN {
            return Err(TlsError::local(format!(
                "an export is at most {MAX_EXPORT_LEN} bytes, and its label at most {MAX_LABEL_LEN}"
            )));
        }
        match &self.engine {
            Some(engine) => engine
                .ssl
                .export(out, label, context)
                .map_err(TlsError::library),
            None => (self.exporter.as_ref())
                .and_then(|secret| secret.export(out, label, context))
                .ok_or_else(|| TlsError::local("BoringSSL did not reveal the exporter secret")),
        }
    }
}
