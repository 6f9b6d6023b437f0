//! rustls on ring, with the cipher that `CIPHER` names.

use std::sync::Arc;

use anyhow::{Context, Result};
use highway_contract::{Site, wants_chacha20};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use quinn::rustls::crypto::CryptoProvider;
use quinn::rustls::crypto::ring::cipher_suite::{
    TLS13_AES_128_GCM_SHA256 as AES, TLS13_CHACHA20_POLY1305_SHA256 as CHACHA20,
};
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use quinn::rustls::{self, DigitallySignedStruct, Error, KeyLogFile, SignatureScheme};

#[allow(deprecated, reason = "ring is quinn's default provider")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: match wants_chacha20() {
            None => vec![AES, CHACHA20],
            Some(false) => vec![AES],
            Some(true) => vec![CHACHA20],
        },
        ..rustls::crypto::ring::default_provider()
    })
}

fn initial_suite() -> Result<rustls::quic::Suite> {
    let suite = AES.tls13().and_then(|suite| suite.quic_suite());
    suite.context("no cipher for Initial packets")
}

pub fn client() -> Result<Arc<QuicClientConfig>> {
    let mut config = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h3".into()];
    config.key_log = Arc::new(KeyLogFile::new());
    Ok(QuicClientConfig::with_initial(config.into(), initial_suite()?)?.into())
}

pub fn server(site: &Site) -> Result<Arc<QuicServerConfig>> {
    let chain = CertificateDer::pem_file_iter(&site.chain)?.collect::<Result<_, _>>()?;
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(&site.key)?)?;
    config.alpn_protocols = vec![b"h3".into()];
    config.key_log = Arc::new(KeyLogFile::new());
    Ok(QuicServerConfig::with_initial(config.into(), initial_suite()?)?.into())
}

/// The contract gives a client no certificate to trust.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("QUIC needs TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = provider().signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}
