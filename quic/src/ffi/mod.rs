//! Safe wrappers over BoringSSL.
#![allow(unsafe_code)]

pub(crate) mod aead;
pub(crate) mod ssl;
pub(crate) mod ssl_hooks;
pub(crate) mod ssl_x509;
