//! What a plugin may do.

use std::fmt;
use std::str::FromStr;

/// A part of the host's interface. A plugin has all but `Files` and `Keys` by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Permission {
    /// Reading the connection's fields.
    Read,
    /// Setting the flow control limit and the congestion window.
    Write,
    /// Defining frames and transport parameters. Hooks need no permission.
    ///
    /// In v1 and v2 only its parser knows where a new frame ends. A plugin that defines one can
    /// thus read the rest of that frame's packet, even without `Data` and `Keys`.
    Frames,
    /// Reading what streams and datagrams carry.
    Data,
    /// Setting timers.
    Timers,
    /// Calling other plugins, and the host's services.
    Calls,
    /// Printing lines.
    Print,
    /// Creating files. It comes with a [folder](crate::PluginBuilder::folder).
    Files,
    /// Reading stateless reset tokens, address tokens and TLS messages. No plugin ever sees a
    /// packet protection key.
    Keys,
}

impl Permission {
    /// All of them.
    pub const ALL: &'static [Self] = &[
        Self::Read,
        Self::Write,
        Self::Frames,
        Self::Data,
        Self::Timers,
        Self::Calls,
        Self::Print,
        Self::Files,
        Self::Keys,
    ];
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

impl FromStr for Permission {
    type Err = UnknownPermission;

    fn from_str(name: &str) -> Result<Self, UnknownPermission> {
        let is_named = |each: &Self| each.to_string().eq_ignore_ascii_case(name.trim());
        (Self::ALL.iter().copied().find(is_named)).ok_or(UnknownPermission)
    }
}

/// The text names no [`Permission`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownPermission;

impl fmt::Display for UnknownPermission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = Permission::ALL.iter().map(Permission::to_string).collect();
        write!(f, "expected one of {}", names.join(", "))
    }
}

impl std::error::Error for UnknownPermission {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Permissions(u16);

impl Permissions {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const DATA: Self = Self::NONE.with(Permission::Data);
    pub(crate) const KEYS: Self = Self::NONE.with(Permission::Keys);
    pub(crate) const DEFAULT: Self = Self(!0)
        .without(Permission::Files)
        .without(Permission::Keys);

    pub(crate) const fn with(self, permission: Permission) -> Self {
        Self(self.0 | 1 << permission as u16)
    }

    pub(crate) const fn without(self, permission: Permission) -> Self {
        Self(self.0 & !(1 << permission as u16))
    }

    pub(crate) fn has(self, permission: Permission) -> bool {
        self.with(permission) == self
    }

    /// The first of `needed` that is missing here.
    pub(crate) fn lacks(self, needed: Self) -> Option<Permission> {
        let missing = Self(needed.0 & !self.0);
        (missing != Self::NONE)
            .then(|| Permission::ALL.iter().find(|&&each| missing.has(each)))?
            .copied()
    }
}
