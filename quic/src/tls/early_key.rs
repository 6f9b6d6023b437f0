//! What early keys need from TLS: the hello's hash, and signatures by a certificate's key.

use boring::asn1::Asn1Time;
use boring::error::ErrorStack;
use boring::hash::MessageDigest;
use boring::pkey::{Id, PKeyRef, Public};
use boring::rsa::Padding;
use boring::sign::{RsaPssSaltlen, Signer, Verifier};
use boring::x509::X509;

use super::name::Name;
use super::secret::{Wiped, fingerprint};
use super::verify::verify;
use super::{Context, Identity, Secret};

/// Laid out as in RFC 8446 section 4.4.3, so that no TLS signature can pass for one of these.
const CONTEXT: &[u8] = b"revquic, early key record\0";

/// A first ClientHello, as both ends see it.
#[derive(Clone, Copy, Default)]
pub(crate) struct HelloDigest {
    pub(crate) hash: [u8; 32],
    random: [u8; 32],
}

impl HelloDigest {
    /// `body` is the message without its type and length.
    pub(crate) fn new(body: &[u8]) -> Self {
        let random = body.get(2..).and_then(<[u8]>::first_chunk);
        Self {
            hash: fingerprint([body]),
            random: random.copied().unwrap_or_default(),
        }
    }
}

/// What a server with early keys notes about a first ClientHello.
#[derive(Clone, Default)]
pub(crate) struct HelloFacts {
    pub(crate) digest: HelloDigest,
    /// The protocol that will be chosen. It is empty if the handshake will fail for want of one.
    pub(crate) alpn: Vec<u8>,
    pub(crate) offers_ticket: bool,
    pub(crate) offers_early_data: bool,
}

/// What a client that connects to `name` sends as SNI: nothing for an address.
pub(crate) fn sni(name: &str) -> Option<String> {
    match Name::parse(name).ok()? {
        Name::Dns(name) => Some(name),
        Name::Ip(_) => Some(String::new()),
    }
}

/// By BoringSSL's clock. It is 0 for the past.
pub(crate) fn seconds_until(unix_secs: u64) -> u64 {
    let left = || {
        let then = Asn1Time::from_unix(unix_secs.try_into().ok()?).ok()?;
        let left = Asn1Time::days_from_now(0).ok()?.diff(&then).ok()?;
        u64::try_from(i64::from(left.days) * 24 * 3600 + i64::from(left.secs)).ok()
    };
    left().unwrap_or(0)
}

fn framed(statement: &[u8]) -> Vec<u8> {
    [&[b' '; 64], CONTEXT, statement].concat()
}

/// The hash that TLS 1.3 pairs with a key. Ed25519 hashes by itself.
fn digest_for(id: Id, bits: u32) -> Option<MessageDigest> {
    match (id, bits) {
        (Id::ED25519, _) => None,
        (Id::EC, 384) => Some(MessageDigest::sha384()),
        (Id::EC, 521) => Some(MessageDigest::sha512()),
        _ => Some(MessageDigest::sha256()),
    }
}

impl Identity {
    /// Whether the certificate is valid for this SNI, of which an empty one says nothing.
    pub(crate) fn covers(&self, sni: &str) -> bool {
        let check = || X509::from_der(&self.chain_der()[0])?.check_host(sni);
        sni.is_empty() || check().unwrap_or(false)
    }

    pub(crate) fn sign_statement(&self, statement: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        let key = self.private_key();
        let mut signer = match digest_for(key.id(), key.bits()) {
            Some(digest) => Signer::new(digest, key)?,
            None => Signer::new_without_digest(key)?,
        };
        if key.id() == Id::RSA {
            signer.set_rsa_padding(Padding::PKCS1_PSS)?;
            signer.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
        }
        signer.sign_oneshot_to_vec(&framed(statement))
    }
}

fn is_signed(
    key: &PKeyRef<Public>,
    statement: &[u8],
    signature: &[u8],
) -> Result<bool, ErrorStack> {
    let mut verifier = match digest_for(key.id(), key.bits()) {
        Some(digest) => Verifier::new(digest, key)?,
        None => Verifier::new_without_digest(key)?,
    };
    match key.id() {
        Id::RSA => {
            verifier.set_rsa_padding(Padding::PKCS1_PSS)?;
            verifier.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
        }
        Id::EC | Id::ED25519 if key.bits() >= 253 => {}
        _ => return Ok(false),
    }
    verifier.verify_oneshot(signature, &framed(statement))
}

impl Context {
    /// Checks `chain` as a handshake with `name` would, and that its key signed `statement`.
    pub(crate) fn verify_statement(
        &self,
        name: &str,
        chain: &[Vec<u8>],
        statement: &[u8],
        signature: &[u8],
    ) -> Result<(), String> {
        let trust = self.options().trust.as_ref().ok_or("nobody is trusted")?;
        if let Some(store) = trust.store() {
            let chain: Vec<_> = chain.iter().map(Vec::as_slice).collect();
            verify(store, &chain, Some(&Name::parse(name)?)).map_err(|error| error.to_string())?;
        }
        let leaf = X509::from_der(chain.first().ok_or("it has no certificate")?);
        match leaf.and_then(|leaf| is_signed(&*leaf.public_key()?, statement, signature)) {
            Ok(true) => Ok(()),
            _ => Err("its signature is wrong".into()),
        }
    }

    /// Logs the secret under the label of TLS's own, which is where Wireshark looks for it.
    pub(crate) fn log_early_secret(&self, hello: &HelloDigest, secret: &Secret) {
        let Some(log) = &self.options().key_log else {
            return;
        };
        let mut line = Wiped(Vec::with_capacity(256));
        line.0.extend(b"CLIENT_EARLY_TRAFFIC_SECRET");
        for field in [&hello.random[..], secret] {
            let nibbles = field.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
            line.0.push(b' ');
            line.0
                .extend(nibbles.map(|nibble| b"0123456789abcdef"[usize::from(nibble)]));
        }
        log(str::from_utf8(&line).unwrap_or_default());
    }
}
