//! The certificates that a peer's chain must lead to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, fs};

use boring::error::ErrorStack;
use boring::x509::X509;
use boring::x509::store::{X509Store, X509StoreBuilder};

use super::error::{CertificateError, CertificateErrorKind as Kind};
use super::pem;
use super::secret::fingerprint;

/// Where systems keep their roots, as a bundle or a directory. The first with any is used.
const SYSTEM_LOCATIONS: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt", // Debian, Ubuntu, Arch, Alpine, Gentoo, NixOS
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora, RHEL
    "/etc/pki/tls/certs/ca-bundle.crt",   // older RHEL, Amazon Linux
    "/etc/ssl/ca-bundle.pem",             // SUSE
    "/etc/ssl/cert.pem",                  // macOS, OpenBSD
    "/usr/local/share/certs/ca-root-nss.crt", // FreeBSD
    "/etc/ssl/certs",
    "/etc/openssl/certs",           // NetBSD
    "/system/etc/security/cacerts", // Android
];

/// Whom to believe about a peer's identity. Clones are cheap.
#[derive(Clone)]
pub struct Trust(Option<Arc<Anchors>>);

struct Anchors {
    store: X509Store,
    count: usize,
    fingerprint: [u8; 32],
}

impl Trust {
    /// The roots that the operating system keeps in files. Each call reads them again.
    ///
    /// If `SSL_CERT_FILE` or `SSL_CERT_DIR` (a list, like `PATH`) is set, only those are read.
    pub fn system() -> Result<Self, CertificateError> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        Self::discover(
            variable("SSL_CERT_FILE"),
            variable("SSL_CERT_DIR"),
            SYSTEM_LOCATIONS,
        )
    }

    /// Trusts exactly these certificates: roots, intermediates or a peer's own.
    ///
    /// It reads the same forms as [`Identity::from_pem`](super::Identity::from_pem).
    pub fn from_pem(pem: &[u8]) -> Result<Self, CertificateError> {
        Self::from_certificates(pem::certificates(pem)?).map_err(CertificateError::library)
    }

    /// Like [`Self::from_pem`], from a file. Errors name the file.
    pub fn from_pem_file(path: impl AsRef<Path>) -> Result<Self, CertificateError> {
        let path = path.as_ref();
        Self::from_pem(&pem::read_file(path)?).map_err(|error| error.in_file(path))
    }

    /// Accepts any certificate, so anyone on the path can pose as the peer.
    ///
    /// The peer still proves that it holds the key of the certificate that it shows.
    pub fn insecure() -> Self {
        Self(None)
    }

    /// `None` if any certificate will do.
    pub(super) fn store(&self) -> Option<&X509Store> {
        self.0.as_ref().map(|anchors| &anchors.store)
    }

    /// Equal for equal sets of anchors, in any process.
    pub(super) fn fingerprint(&self) -> &[u8] {
        self.0
            .as_ref()
            .map_or(b"insecure", |anchors| &anchors.fingerprint)
    }

    pub(super) fn discover(
        file: Option<OsString>,
        directories: Option<OsString>,
        defaults: &[&str],
    ) -> Result<Self, CertificateError> {
        let mut roots = Vec::new();
        if let Some(file) = &file {
            roots = read_roots(Path::new(file)).map_err(|error| error.within("SSL_CERT_FILE"))?;
        }
        if let Some(directories) = &directories {
            let mut failure = None;
            for directory in env::split_paths(directories) {
                match read_roots(&directory) {
                    Ok(found) => roots.extend(found),
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            if let Some(error) = failure.filter(|_| roots.is_empty()) {
                return Err(error.within("SSL_CERT_DIR"));
            }
        }
        if file.is_none() && directories.is_none() {
            let found = defaults
                .iter()
                .find_map(|path| read_roots(Path::new(path)).ok());
            roots = found.ok_or_else(|| {
                CertificateError::new(
                    Kind::NoCertificate,
                    "no system root certificates: install ca-certificates or set SSL_CERT_FILE",
                )
            })?;
        }
        Self::from_certificates(roots).map_err(CertificateError::library)
    }

    fn from_certificates(certificates: Vec<X509>) -> Result<Self, ErrorStack> {
        let mut store = X509StoreBuilder::new()?;
        let mut encoded = Vec::with_capacity(certificates.len());
        for certificate in certificates {
            encoded.push(certificate.to_der()?);
            store.add_cert(certificate)?;
        }
        encoded.sort_unstable();
        encoded.dedup();
        Ok(Self(Some(Arc::new(Anchors {
            store: store.build(),
            count: encoded.len(),
            fingerprint: fingerprint(encoded.iter().map(Vec::as_slice)),
        }))))
    }
}

/// The certificates in a file, or in a directory's files; at least one. A system's store is not
/// the user's to repair, so an entry that cannot be read is skipped.
fn read_roots(path: &Path) -> Result<Vec<X509>, CertificateError> {
    let files: Vec<PathBuf> = if path.is_dir() {
        let entries = fs::read_dir(path).map_err(|error| CertificateError::io(path, &error))?;
        entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|file| file.is_file())
            .collect()
    } else {
        vec![path.into()]
    };
    let mut roots = Vec::new();
    let mut failure = CertificateError::new(Kind::NoCertificate, "no certificates").in_file(path);
    for file in &files {
        match pem::read_file(file) {
            Ok(content) => {
                for certificate in pem::each_certificate(&content) {
                    match certificate {
                        Ok(root) => roots.push(root),
                        Err(error) => failure = error.in_file(file),
                    }
                }
            }
            Err(error) => failure = error,
        }
    }
    if roots.is_empty() {
        Err(failure)
    } else {
        Ok(roots)
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(anchors) => write!(f, "Trust({} certificates)", anchors.count),
            None => f.write_str("Trust(insecure)"),
        }
    }
}
