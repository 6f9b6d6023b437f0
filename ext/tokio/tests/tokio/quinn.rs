//! Against quinn, in both roles.

use std::sync::Arc;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use quinn::rustls::{ClientConfig, RootCertStore, ServerConfig};
use revquic_sim::{ALPN, identity, pattern, server_config, trust};
use revquic_tokio::*;

use crate::util::*;

#[expect(
    deprecated,
    reason = "it lacks a post-quantum key exchange, which is not under test"
)]
fn provider() -> Arc<quinn::rustls::crypto::CryptoProvider> {
    Arc::new(quinn::rustls::crypto::ring::default_provider())
}

fn certificate() -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(identity().certificate_pem().as_bytes()).unwrap()
}

/// A stream each way, a datagram, and our graceful close.
async fn converse(ours: Connection, theirs: quinn::Connection) {
    let data = pattern(5, 2_000_000);
    tokio::spawn(echo(ours.clone()));
    let (mut send, mut recv) = theirs.open_bi().await.unwrap();
    let write = async {
        send.write_all(&data).await.unwrap();
        send.finish().unwrap();
    };
    assert!(tokio::join!(write, recv.read_to_end(data.len())).1.unwrap() == data);

    ours.send_datagram("ping".into()).await.unwrap();
    theirs
        .send_datagram(theirs.read_datagram().await.unwrap())
        .unwrap();
    assert_eq!(ours.read_datagram().await.unwrap(), "ping");

    let write = async {
        let mut send = ours.open_uni().await.unwrap();
        send.write_all(&data).await.unwrap();
        send.finish().unwrap();
        ours.shutdown(AppCode::new(6), b"bye").await.unwrap();
    };
    let read = async {
        theirs
            .accept_uni()
            .await
            .unwrap()
            .read_to_end(data.len())
            .await
    };
    assert!(tokio::join!(write, read).1.unwrap() == data);
    assert_eq!(
        theirs.closed().await.to_string(),
        "closed by peer: bye (code 6)"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn quinn_as_the_client() {
    let listener = Listener::bind(ANY_PORT, server_config().datagrams(8).build().unwrap()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate()).unwrap();
    let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let mut tls = tls
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![ALPN.into()];
    let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
    let endpoint = quinn::Endpoint::client(ANY_PORT).unwrap();
    let connecting = endpoint.connect_with(config, listener.local_addr(), "localhost");
    let theirs = connecting.unwrap().await.unwrap();
    converse(listener.accept().await.unwrap(), theirs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn quinn_as_the_server() {
    let key = PrivateKeyDer::from_pem_slice(identity().private_key_pem().as_bytes()).unwrap();
    let tls = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_no_client_auth();
    let mut tls = tls.with_single_cert(vec![certificate()], key).unwrap();
    tls.alpn_protocols = vec![ALPN.into()];
    let config =
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).unwrap()));
    let endpoint = quinn::Endpoint::server(config, ANY_PORT).unwrap();
    let config = Config::client(trust(), &[ALPN])
        .datagrams(8)
        .build()
        .unwrap();
    let connector = Connector::bind(ANY_PORT, config).unwrap();
    let connecting = connector.connect(endpoint.local_addr().unwrap(), "localhost");
    let (ours, theirs) = tokio::join!(connecting, async { endpoint.accept().await.unwrap().await });
    converse(ours.unwrap(), theirs.unwrap()).await;
}
