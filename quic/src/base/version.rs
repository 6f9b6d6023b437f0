//! The wire formats.

use std::fmt;
use std::str::FromStr;

/// A QUIC version that this crate speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Version {
    /// QUIC version 1 (RFC 9000).
    V1,
    /// QUIC version 2 (RFC 9369).
    V2,
    /// VReverso: version 1 with reversed frames and a stream hint in the header.
    Reverso,
}

impl Version {
    /// Every version.
    pub const ALL: &'static [Self] = &[Self::V1, Self::Reverso, Self::V2];

    /// The number in long headers.
    pub const fn number(self) -> u32 {
        match self {
            Self::V1 => 1,
            Self::V2 => 0x6b33_43cf,
            Self::Reverso => 0x0079_1097,
        }
    }

    /// The version with this number, if it is one of ours.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|v| v.number() == number)
    }

    pub(crate) fn is_reversed(self) -> bool {
        self == Self::Reverso
    }

    const fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V2 => "v2",
            Self::Reverso => "reverso",
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Version {
    type Err = UnknownVersion;

    fn from_str(name: &str) -> Result<Self, UnknownVersion> {
        let found = Self::ALL
            .iter()
            .find(|v| v.name().eq_ignore_ascii_case(name));
        found
            .copied()
            .ok_or_else(|| UnknownVersion(name.to_owned()))
    }
}

/// A name that is not a [`Version`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownVersion(String);

impl fmt::Display for UnknownVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "unknown wire format {:?}: expected v1, v2 or reverso",
            self.0
        )
    }
}

impl std::error::Error for UnknownVersion {}
