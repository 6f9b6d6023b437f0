//! The one ECDSA P-256 certificate that every contender serves and verifies.

use std::fs;
use std::path::Path;

use anyhow::Result;
use boring::asn1::Asn1Time;
use boring::bn::BigNum;
use boring::ec::{EcGroup, EcKey};
use boring::hash::MessageDigest;
use boring::nid::Nid;
use boring::pkey::PKey;
use boring::x509::extension::SubjectAlternativeName;
use boring::x509::{X509, X509Name};

pub const SERVER_NAME: &str = "localhost";
pub const CERTIFICATE_FILE: &str = "cert.pem";
pub const KEY_FILE: &str = "key.pem";

/// Writes a new self-signed certificate and its key into `folder`.
pub fn generate(folder: &Path) -> Result<()> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let mut name = X509Name::builder()?;
    name.append_entry_by_nid(Nid::COMMONNAME, SERVER_NAME)?;
    let name = name.build();

    let mut certificate = X509::builder()?;
    certificate.set_version(2)?;
    certificate.set_serial_number(&*BigNum::from_u32(1)?.to_asn1_integer()?)?;
    certificate.set_subject_name(&name)?;
    certificate.set_issuer_name(&name)?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
    certificate.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    let names = SubjectAlternativeName::new()
        .dns(SERVER_NAME)
        .ip("127.0.0.1")
        .build(&certificate.x509v3_context(None, None))?;
    certificate.append_extension(&names)?;
    certificate.sign(&key, MessageDigest::sha256())?;

    fs::write(folder.join(CERTIFICATE_FILE), certificate.build().to_pem()?)?;
    fs::write(folder.join(KEY_FILE), key.private_key_to_pem_pkcs8()?)?;
    Ok(())
}
