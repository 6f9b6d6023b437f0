//! Issues the certificates that tests need, faulty ones included.

use std::time::{SystemTime, UNIX_EPOCH};

use boring::asn1::Asn1Time;
use boring::bn::BigNum;
use boring::ec::{EcGroup, EcKey};
use boring::hash::MessageDigest;
use boring::nid::Nid;
use boring::pkey::{PKey, Private};
use boring::rsa::Rsa;
use boring::x509::extension::{BasicConstraints, ExtendedKeyUsage, SubjectAlternativeName};
use boring::x509::{X509, X509Name};

use super::{Identity, NAME, Trust};

pub(super) const DAY: i64 = 24 * 3600;

pub(super) fn ec_key(curve: Nid) -> PKey<Private> {
    PKey::from_ec_key(EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap()).unwrap()
}

pub(super) fn rsa_key(bits: u32) -> PKey<Private> {
    PKey::from_rsa(Rsa::generate(bits).unwrap()).unwrap()
}

pub(super) struct Request {
    pub(super) subject: &'static str,
    pub(super) names: Vec<String>,
    pub(super) key: PKey<Private>,
    /// As encoded: 2 stands for version 3.
    pub(super) version: i32,
    pub(super) is_ca: bool,
    pub(super) path_len: Option<u32>,
    /// Seconds from now.
    pub(super) valid: std::ops::Range<i64>,
    pub(super) usage: Option<&'static str>,
    pub(super) digest: MessageDigest,
}

impl Request {
    pub(super) fn leaf() -> Self {
        Self {
            subject: NAME,
            names: vec![NAME.into()],
            key: ec_key(Nid::X9_62_PRIME256V1),
            version: 2,
            is_ca: false,
            path_len: None,
            valid: -DAY..30 * DAY,
            usage: None,
            digest: MessageDigest::sha256(),
        }
    }

    pub(super) fn ca(subject: &'static str) -> Self {
        Self {
            subject,
            names: Vec::new(),
            is_ca: true,
            ..Self::leaf()
        }
    }

    pub(super) fn self_signed(self) -> Issued {
        self.sign(None)
    }

    fn sign(self, issuer: Option<&Issued>) -> Issued {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs() as i64;
        let time = |offset| Asn1Time::from_unix(now + offset).unwrap();
        let mut subject = X509Name::builder().unwrap();
        subject
            .append_entry_by_nid(Nid::COMMONNAME, self.subject)
            .unwrap();
        let subject = subject.build();
        let mut builder = X509::builder().unwrap();
        builder.set_version(self.version).unwrap();
        builder
            .set_serial_number(&BigNum::from_u32(1).unwrap().to_asn1_integer().unwrap())
            .unwrap();
        builder.set_subject_name(&subject).unwrap();
        builder
            .set_issuer_name(issuer.map_or(&subject, |it| it.certificate.subject_name()))
            .unwrap();
        builder.set_not_before(&time(self.valid.start)).unwrap();
        builder.set_not_after(&time(self.valid.end)).unwrap();
        builder.set_pubkey(&self.key).unwrap();
        let mut extensions = Vec::new();
        if self.is_ca {
            let mut constraints = BasicConstraints::new();
            if let Some(len) = self.path_len {
                constraints.pathlen(len);
            }
            extensions.push(constraints.critical().ca().build());
        }
        if let Some(usage) = self.usage {
            extensions.push(ExtendedKeyUsage::new().other(usage).build());
        }
        if !self.names.is_empty() {
            let mut names = SubjectAlternativeName::new();
            for name in &self.names {
                names.dns(name);
            }
            extensions.push(names.build(&builder.x509v3_context(None, None)));
        }
        for extension in extensions {
            builder.append_extension(&extension.unwrap()).unwrap();
        }
        builder
            .sign(issuer.map_or(&self.key, |it| &it.key), self.digest)
            .unwrap();
        Issued {
            certificate: builder.build(),
            key: self.key,
        }
    }
}

pub(super) struct Issued {
    pub(super) certificate: X509,
    pub(super) key: PKey<Private>,
}

impl Issued {
    pub(super) fn issue(&self, request: Request) -> Issued {
        request.sign(Some(self))
    }

    pub(super) fn der(&self) -> Vec<u8> {
        self.certificate.to_der().unwrap()
    }

    pub(super) fn pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().unwrap()).unwrap()
    }

    pub(super) fn key_der(&self) -> Vec<u8> {
        self.key.private_key_to_der_pkcs8().unwrap()
    }

    pub(super) fn key_pem(&self) -> String {
        String::from_utf8(self.key.private_key_to_pem_pkcs8().unwrap()).unwrap()
    }

    pub(super) fn identity(&self, issuers: &[&Issued]) -> Identity {
        let chain: Vec<_> = [self]
            .iter()
            .chain(issuers)
            .map(|issued| issued.der())
            .collect();
        Identity::from_der(&chain, &self.key_der()).unwrap()
    }

    pub(super) fn trust(&self) -> Trust {
        Trust::from_pem(self.pem().as_bytes()).unwrap()
    }
}
