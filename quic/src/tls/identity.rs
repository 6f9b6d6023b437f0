//! A certificate chain with its private key.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use boring::asn1::Asn1Time;
use boring::nid::Nid;
use boring::pkey::{Id, PKey, Private};
use boring::x509::X509;

use super::error::{CertificateError, CertificateErrorKind as Kind};
use super::pem;
use super::secret::Wiped;
use super::self_signed::{self, Algorithm};
use super::verify::{MIN_RSA_BITS, subject};
use crate::ffi::ssl::Credential;

/// A certificate chain and its private key. Clones are cheap.
///
/// ```
/// use revquic::{Identity, Trust};
///
/// let identity = Identity::self_signed(&["localhost", "127.0.0.1"])?;
/// let trust = identity.trust();
/// # Ok::<(), revquic::CertificateError>(())
/// ```
#[derive(Clone)]
pub struct Identity(Arc<Inner>);

struct Inner {
    leaf: X509,
    chain: Vec<Vec<u8>>,
    key: PKey<Private>,
    credential: Credential,
}

impl Identity {
    /// Reads a chain and an unencrypted PKCS#8, SEC1 or PKCS#1 key. One buffer may hold both.
    ///
    /// The certificates may come in any order. Text around the blocks, any line ending, a byte
    /// order mark, UTF-16 and DER are all accepted. The key is RSA (2048 bits or more), ECDSA
    /// (P-256, P-384, P-521) or Ed25519. Dates are not checked: see [`Self::check_dates`].
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, CertificateError> {
        Self::assemble(pem::certificates(chain)?, pem::keys(key)?)
    }

    /// Like [`Self::from_pem`], from two files or from the same one twice. Errors name the file.
    pub fn from_pem_files(
        chain: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, CertificateError> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let chain_text = pem::read_file(chain)?;
        let certificates = pem::certificates(&chain_text).map_err(|error| error.in_file(chain))?;
        // A pipe can be read only once.
        let key_text = if key == chain {
            chain_text
        } else {
            pem::read_file(key)?
        };
        pem::keys(&key_text)
            .and_then(|keys| Self::assemble(certificates, keys))
            .map_err(|error| error.in_file(key))
    }

    /// Takes DER certificates and a DER key in PKCS#8, SEC1 or PKCS#1 form.
    pub fn from_der(chain: &[impl AsRef<[u8]>], key: &[u8]) -> Result<Self, CertificateError> {
        let certificates = chain.iter().zip(1..).map(|(der, number)| {
            X509::from_der(der.as_ref()).map_err(|_| {
                let message = format!("certificate {number} is not valid X.509");
                CertificateError::new(Kind::Malformed, message)
            })
        });
        Self::assemble(
            certificates.collect::<Result<_, _>>()?,
            vec![pem::der_key(key)?],
        )
    }

    /// Makes a P-256 key and a certificate for DNS names, wildcards and IP addresses, valid for a
    /// year. A peer trusts it by taking [`Self::certificate_pem`] as its CA file.
    pub fn self_signed(names: &[&str]) -> Result<Self, CertificateError> {
        let (certificate, key) = self_signed::generate(names, Algorithm::P256)?;
        Self::assemble(vec![certificate], vec![key])
    }

    /// Like [`Self::self_signed`] with an Ed25519 key. Its handshakes always have the same size,
    /// which makes simulations repeatable. Browsers do not accept such keys.
    pub fn self_signed_ed25519(names: &[&str]) -> Result<Self, CertificateError> {
        let (certificate, key) = self_signed::generate(names, Algorithm::Ed25519)?;
        Self::assemble(vec![certificate], vec![key])
    }

    /// The chain as it is sent, the key's own certificate first.
    pub fn chain_der(&self) -> &[Vec<u8>] {
        &self.0.chain
    }

    /// The chain in PEM form.
    pub fn certificate_pem(&self) -> String {
        self.0
            .chain
            .iter()
            .map(|der| pem::encode("CERTIFICATE", der))
            .collect()
    }

    /// Trust in this certificate alone, for a peer in the same program.
    pub fn trust(&self) -> super::Trust {
        let own = pem::encode("CERTIFICATE", &self.0.chain[0]);
        super::Trust::from_pem(own.as_bytes()).expect("it was parsed before")
    }

    /// The private key as unencrypted PKCS#8 in PEM form, for saving a generated identity.
    pub fn private_key_pem(&self) -> String {
        let der = self
            .0
            .key
            .private_key_to_der_pkcs8()
            .expect("every supported key has PKCS#8");
        pem::encode("PRIVATE KEY", &Wiped(der))
    }

    /// Fails if, by the system's clock, the key's certificate has expired or is not valid yet.
    pub fn check_dates(&self) -> Result<(), CertificateError> {
        let now = Asn1Time::days_from_now(0).map_err(CertificateError::library)?;
        let leaf = &self.0.leaf;
        let fault = if leaf.not_after() < now {
            format!("expired on {}", leaf.not_after())
        } else if leaf.not_before() > now {
            format!("is not valid until {}", leaf.not_before())
        } else {
            return Ok(());
        };
        let message = format!("the certificate {} {fault}", subject(leaf));
        Err(CertificateError::new(Kind::OutOfDate, message))
    }

    pub(super) fn private_key(&self) -> &PKey<Private> {
        &self.0.key
    }

    pub(super) fn credential(&self) -> &Credential {
        &self.0.credential
    }

    fn assemble(
        mut certificates: Vec<X509>,
        keys: Vec<PKey<Private>>,
    ) -> Result<Self, CertificateError> {
        let Some(first) = certificates.first() else {
            return Err(CertificateError::new(
                Kind::NoCertificate,
                "the chain is empty",
            ));
        };
        let matched = certificates
            .iter()
            .enumerate()
            .find_map(|(index, certificate)| {
                let public = certificate.public_key().ok()?;
                Some((
                    index,
                    keys.iter().find(|key| public.public_eq(key))?.clone(),
                ))
            });
        let Some((index, key)) = matched else {
            let message = format!(
                "the private key does not match the certificate {}",
                subject(first)
            );
            return Err(CertificateError::new(Kind::KeyMismatch, message));
        };
        check_supported(&key)?;
        let leaf = certificates.remove(index);
        let mut chain = Vec::new();
        for certificate in in_issuing_order(leaf.clone(), certificates) {
            let der = certificate.to_der().map_err(CertificateError::library)?;
            if !chain.contains(&der) {
                chain.push(der);
            }
        }
        let credential = Credential::new(&chain, &key).map_err(CertificateError::library)?;
        Ok(Self(Arc::new(Inner {
            leaf,
            chain,
            key,
            credential,
        })))
    }
}

/// Each certificate is followed by its issuer; those outside that path go last.
fn in_issuing_order(leaf: X509, mut others: Vec<X509>) -> Vec<X509> {
    let mut ordered = vec![leaf];
    while let Some(index) = others
        .iter()
        .position(|other| other.issued(&ordered[ordered.len() - 1]).is_ok())
    {
        ordered.push(others.remove(index));
    }
    ordered.append(&mut others);
    ordered
}

fn check_supported(key: &PKey<Private>) -> Result<(), CertificateError> {
    const CURVES: [Nid; 3] = [Nid::X9_62_PRIME256V1, Nid::SECP384R1, Nid::SECP521R1];
    let curve = || key.ec_key().ok()?.group().curve_name();
    let message = match key.id() {
        Id::ED25519 => return Ok(()),
        Id::EC if curve().is_some_and(|curve| CURVES.contains(&curve)) => return Ok(()),
        Id::RSA if key.bits() >= MIN_RSA_BITS => return Ok(()),
        Id::RSA => format!(
            "the RSA key has {} bits; it needs {MIN_RSA_BITS} or more",
            key.bits()
        ),
        _ => "the private key is not RSA, Ed25519, P-256, P-384 or P-521".into(),
    };
    Err(CertificateError::new(Kind::UnsupportedKey, message))
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({})", subject(&self.0.leaf))
    }
}
