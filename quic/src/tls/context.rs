//! The TLS settings that all connections of one configuration share.

use std::sync::Arc;

use super::error::quote;
use super::resume::{Issuer, TICKET_LIFETIME_SECS};
use super::secret::fingerprint;
use super::{CertificateResolver, CipherSuite, Identity, KeyExchange, SharedKeys, TlsError, Trust};
use crate::base::algorithms::SIGNATURE_SCHEMES;
use crate::ffi::ssl::{PeerCertificate, Settings, SslContext};

/// The longest Certificate message accepted.
const MAX_CHAIN_LEN: usize = 64 * 1024;
/// Keeps a ClientHello well inside the 16 KiB that servers take.
const MAX_ALPN_LEN: usize = 2048;

pub(crate) type KeyLog = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) server: bool,
    /// In order of preference; the server's order decides.
    pub(crate) alpn: Vec<Vec<u8>>,
    pub(crate) identity: Option<Identity>,
    /// On a server, it turns client authentication on.
    pub(crate) trust: Option<Trust>,
    pub(crate) require_client_cert: bool,
    pub(crate) resolver: Option<Arc<dyn CertificateResolver>>,
    pub(crate) ticket_keys: Option<SharedKeys>,
    /// Empty for [`KeyExchange::ALL`].
    pub(crate) key_exchange: Vec<KeyExchange>,
    /// The only suite to offer or accept.
    pub(crate) cipher_suite: Option<CipherSuite>,
    pub(crate) early_data: bool,
    /// A server keeps [`HelloFacts`](super::HelloFacts).
    pub(crate) notes_hellos: bool,
    /// Gets each line without its line end.
    pub(crate) key_log: Option<KeyLog>,
    #[cfg(feature = "boringssl")]
    pub(crate) edits: Vec<crate::ffi::ssl::Edit>,
}

/// Clones share everything, the register of used tickets included.
#[derive(Clone)]
pub(crate) struct Context(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) ssl: SslContext,
    pub(super) options: Options,
    /// Most preferred first; never empty.
    pub(super) groups: Vec<u16>,
    /// A hash of the settings that a ticket must not be carried out of.
    pub(super) policy: [u8; 32],
    /// Present on a server.
    pub(super) issuer: Option<Issuer>,
}

impl Shared {
    pub(super) fn identity_for(&self, name: Option<&str>) -> Option<Identity> {
        let resolver = self.options.resolver.as_ref();
        let resolved = resolver.and_then(|resolver| resolver.resolve(name));
        resolved.or_else(|| self.options.identity.clone())
    }
}

impl Context {
    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    /// What a server shows to a client that asks for `name`.
    pub(crate) fn identity_for(&self, name: Option<&str>) -> Option<Identity> {
        self.0.identity_for(name)
    }

    pub(crate) fn new(options: Options) -> Result<Self, TlsError> {
        let peer_certificate = peer_certificate(&options)?;
        if options.server && options.identity.is_none() && options.resolver.is_none() {
            return Err(TlsError::local("a server needs a certificate"));
        }
        let preferred = if options.key_exchange.is_empty() {
            KeyExchange::ALL
        } else {
            &options.key_exchange
        };
        let mut groups = Vec::new();
        for group in preferred {
            if !groups.contains(&group.id()) {
                groups.push(group.id());
            }
        }
        let ssl = SslContext::new(&Settings {
            server: options.server,
            alpn: &encode_alpn(&options.alpn)?,
            groups: &groups,
            cipher_suites: options.cipher_suite.map(CipherSuite::id).as_slice(),
            signature_schemes: SIGNATURE_SCHEMES,
            peer_certificate,
            max_chain_len: MAX_CHAIN_LEN,
            ticket_lifetime_secs: TICKET_LIFETIME_SECS,
            early_data: options.early_data,
            // The log is the one place where BoringSSL reveals the exporter secret, which a server
            // needs in order to free the rest after the handshake.
            log_secrets: options.server || options.key_log.is_some(),
        })
        .map_err(TlsError::library)?;
        #[cfg(feature = "boringssl")]
        let ssl = ssl.edited(&options.edits).map_err(TlsError::library)?;
        let issuer = options
            .server
            .then(|| Issuer::new(options.ticket_keys.clone(), options.early_data));
        Ok(Self(Arc::new(Shared {
            ssl,
            groups,
            policy: policy(&options),
            issuer,
            options,
        })))
    }
}

fn peer_certificate(options: &Options) -> Result<PeerCertificate, TlsError> {
    let required = !options.server || options.require_client_cert;
    match (&options.trust, required) {
        (Some(_), true) => Ok(PeerCertificate::Required),
        (Some(_), false) => Ok(PeerCertificate::Optional),
        (None, false) => Ok(PeerCertificate::NotRequested),
        (None, true) => Err(TlsError::local(
            "verifying the peer needs certificates to trust",
        )),
    }
}

fn policy(options: &Options) -> [u8; 32] {
    let trust = options
        .trust
        .as_ref()
        .map(Trust::fingerprint)
        .unwrap_or_default();
    if options.server {
        // The server's own certificate is left out: renewing it must not void the tickets.
        return fingerprint([trust, &[options.require_client_cert.into()]]);
    }
    // A resumed session speaks for the certificate shown then, and early data uses its suite.
    let shown = options
        .identity
        .as_ref()
        .map(|identity| &identity.chain_der()[0][..]);
    let suite = options.cipher_suite.map_or(0, CipherSuite::id);
    fingerprint([trust, shown.unwrap_or_default(), &suite.to_be_bytes()])
}

fn encode_alpn(protocols: &[Vec<u8>]) -> Result<Vec<u8>, TlsError> {
    let mut encoded = Vec::new();
    for protocol in protocols {
        let Ok(len @ 1..) = u8::try_from(protocol.len()) else {
            let name = quote(protocol);
            return Err(TlsError::local(format!(
                "ALPN name {name} must have 1 to 255 bytes"
            )));
        };
        encoded.push(len);
        encoded.extend_from_slice(protocol);
    }
    match encoded.len() {
        0 => Err(TlsError::local(
            "QUIC needs at least one application protocol (ALPN)",
        )),
        1..=MAX_ALPN_LEN => Ok(encoded),
        _ => Err(TlsError::local(format!(
            "the ALPN list is over {MAX_ALPN_LEN} bytes"
        ))),
    }
}
