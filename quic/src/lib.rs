//! Sans-I/O QUIC that decrypts into contiguous buffers owned by the application.

pub mod congestion;
#[allow(dead_code)] // until the connection uses it
mod ffi;
#[allow(dead_code, unused_imports)] // until the connection uses it
mod tls;

pub use tls::{
    CertificateError, CertificateErrorKind, CertificateMap, CertificateResolver, CipherSuite,
    Identity, KeyExchange, SharedKeys, TlsError, Trust,
};
