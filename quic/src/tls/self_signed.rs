//! Makes a key and a certificate that is its own trust anchor.

use boring::asn1::Asn1Time;
use boring::bn::BigNum;
use boring::ec::{EcGroup, EcKey};
use boring::error::ErrorStack;
use boring::hash::MessageDigest;
use boring::nid::Nid;
use boring::pkey::{Id, PKey, Private};
use boring::x509::extension::{BasicConstraints, ExtendedKeyUsage, SubjectAlternativeName};
use boring::x509::{X509, X509Name};

use super::error::{CertificateError, CertificateErrorKind as Kind};
use super::name::Name;
use crate::base::rng::secure_bytes;
use crate::ffi::ssl_x509::no_digest;

const VALID_DAYS: u32 = 365;
/// Allows for a peer whose clock is behind.
const BACKDATED_SECS: i64 = 24 * 3600;

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    P256,
    Ed25519,
}

pub(super) fn generate(
    names: &[&str],
    algorithm: Algorithm,
) -> Result<(X509, PKey<Private>), CertificateError> {
    let invalid = |message: String| CertificateError::new(Kind::InvalidName, message);
    if names.is_empty() {
        return Err(invalid("a certificate needs at least one name".into()));
    }
    let names: Result<Vec<_>, _> = names.iter().map(|name| Name::parse_pattern(name)).collect();
    build(&names.map_err(invalid)?, algorithm).map_err(CertificateError::library)
}

fn build(names: &[Name], algorithm: Algorithm) -> Result<(X509, PKey<Private>), ErrorStack> {
    let (key, digest) = match algorithm {
        Algorithm::P256 => {
            let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
            (
                PKey::from_ec_key(EcKey::generate(&curve)?)?,
                MessageDigest::sha256(),
            )
        }
        Algorithm::Ed25519 => (PKey::generate(Id::ED25519)?, no_digest()),
    };

    // Positive, and always 16 bytes long.
    let mut serial = secure_bytes::<16>();
    serial[0] = serial[0] & 0x3f | 0x40;
    let serial = BigNum::from_slice(&serial)?.to_asn1_integer()?;

    // Verifiers look anchors up by subject, so two of these in one file must differ in it.
    let common_name = format!(
        "revquic self-signed {:016x}",
        u64::from_be_bytes(secure_bytes())
    );
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_nid(Nid::COMMONNAME, &common_name)?;
    let subject = subject.build();

    let since_epoch = Asn1Time::from_unix(0)?.diff(&*Asn1Time::days_from_now(0)?)?;
    let now = i64::from(since_epoch.days) * 24 * 3600 + i64::from(since_epoch.secs);

    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(&serial)?;
    builder.set_subject_name(&subject)?;
    builder.set_issuer_name(&subject)?;
    builder.set_not_before(&*Asn1Time::from_unix((now - BACKDATED_SECS) as _)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(VALID_DAYS)?)?;
    builder.set_pubkey(&key)?;

    let mut alternatives = SubjectAlternativeName::new();
    for name in names {
        match name {
            Name::Dns(name) => alternatives.dns(name),
            Name::Ip(address) => alternatives.ip(&address.to_string()),
        };
    }
    let alternatives = alternatives.build(&builder.x509v3_context(None, None))?;
    builder.append_extension(&alternatives)?;
    // Not a CA: trusting this certificate must not let its key vouch for other names.
    builder.append_extension(&*BasicConstraints::new().critical().build()?)?;
    builder.append_extension(
        &*ExtendedKeyUsage::new()
            .server_auth()
            .client_auth()
            .build()?,
    )?;
    builder.sign(&key, digest)?;
    Ok((builder.build(), key))
}
