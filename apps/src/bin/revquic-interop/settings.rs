//! What the environment asks for, and what that means for the transport.

use std::path::PathBuf;
use std::time::Duration;

use revquic::{CipherSuite, ConfigBuilder, Version};

use crate::Result;
use crate::http::Protocol;

/// The runner drops so many handshake packets that a peer's back-off outlasts the default timeouts.
/// It does so under `transfer` too, where six lost in a row cost aioquic over ten seconds.
const PATIENCE: Duration = Duration::from_secs(120);

/// The values of `TESTCASE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    /// A download with the default settings.
    Plain,
    Transfer,
    ChaCha20,
    Retry,
    Resumption,
    ZeroRtt,
    Http3,
    MultiConnect,
    KeyUpdate,
    V2,
    V2Direct,
    PreferredAddress,
    Migration,
}

impl Case {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "handshake" | "ecn" => Self::Plain,
            "transfer" => Self::Transfer,
            "chacha20" => Self::ChaCha20,
            "retry" => Self::Retry,
            "resumption" => Self::Resumption,
            "zerortt" => Self::ZeroRtt,
            "http3" => Self::Http3,
            "multiconnect" => Self::MultiConnect,
            "keyupdate" => Self::KeyUpdate,
            "v2" => Self::V2,
            "v2direct" => Self::V2Direct,
            "connectionmigration" => Self::PreferredAddress,
            "migration" => Self::Migration,
            _ => return None,
        })
    }

    pub fn protocol(self) -> Result<Protocol> {
        match variable("ALPN").as_deref() {
            None if self == Self::Http3 => Ok(Protocol::Http3),
            Some("h3") => Ok(Protocol::Http3),
            None | Some("hq-interop") => Ok(Protocol::Hq),
            Some(other) => Err(format!("ALPN must be h3 or hq-interop, not {other:?}").into()),
        }
    }

    /// Applies the settings that both roles share.
    pub fn configure(self, builder: ConfigBuilder) -> Result<ConfigBuilder> {
        let builder = with_wire(revquic_apps::env::apply(builder)?)?.handshake_timeout(PATIENCE);
        Ok(match self {
            Self::ChaCha20 => builder.cipher_suite(CipherSuite::ChaCha20Poly1305),
            Self::ZeroRtt => builder.early_data(true),
            Self::MultiConnect => builder.idle_timeout(PATIENCE),
            Self::V2 => builder
                .versions(&[Version::V1, Version::V2])
                .upgrade_to(Version::V2),
            Self::V2Direct => builder.versions(&[Version::V2]),
            _ => builder,
        })
    }
}

/// The default is v1 alone, because the runner's dissector cannot read VReverso.
fn with_wire(builder: ConfigBuilder) -> Result<ConfigBuilder> {
    let list = variable("WIRE").unwrap_or_else(|| "v1".into());
    if list == "auto" {
        return Ok(builder);
    }
    let versions: std::result::Result<Vec<Version>, _> = list.split(',').map(str::parse).collect();
    Ok(builder.versions(&versions.map_err(|error| format!("WIRE: {error}"))?))
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The folder that the variable names, or else the contract's: `/www` for `WWW`.
pub fn folder(name: &str) -> PathBuf {
    let given = std::env::var_os(name).filter(|value| !value.is_empty());
    given.map_or_else(|| format!("/{}", name.to_lowercase()).into(), PathBuf::from)
}
