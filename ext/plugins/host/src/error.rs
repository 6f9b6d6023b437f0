//! What can go wrong for the application.

use std::path::PathBuf;
use std::{fmt, io};

use crate::Permission;

/// Why a plugin was refused.
#[derive(Debug)]
#[non_exhaustive]
pub enum LoadError {
    /// Its file cannot be read, or its folder cannot be made.
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// It is not a WebAssembly module, or it needs something that this host does not have.
    #[non_exhaustive]
    Unusable {
        /// Its name.
        plugin: String,
        /// What is wrong.
        reason: String,
    },
    /// It needs a permission that it was not given.
    #[non_exhaustive]
    Denied {
        /// Its name.
        plugin: String,
        /// The import or export that needs the permission.
        item: String,
        /// The permission.
        permission: Permission,
    },
    /// Two plugins define the same thing.
    #[non_exhaustive]
    Clash {
        /// Their names.
        plugins: [String; 2],
        /// The frame type, transport parameter or control call.
        subject: String,
    },
    /// One connection cannot have this many plugins.
    TooMany,
    /// It failed to start on a running connection.
    Start(revquic::extension::Error),
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io { path, source } => write!(f, "cannot use {}: {source}", path.display()),
            Self::Unusable { plugin, reason } => write!(f, "plugin {plugin} {reason}"),
            Self::Denied {
                plugin,
                item,
                permission,
            } => write!(
                f,
                "plugin {plugin} needs the permission `{permission}`, for {item}"
            ),
            Self::Clash {
                plugins: [first, second],
                subject,
            } => write!(f, "plugins {first} and {second} both define {subject}"),
            Self::TooMany => write!(f, "more than {} plugins", crate::set::MAX_PLUGINS),
            Self::Start(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for LoadError {}

/// Why a [`control`](crate::control) call has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlError {
    /// No plugin of this connection defines the call, or the one that does is not enabled.
    Unavailable,
    /// The plugin returned this code instead of zero.
    Code(i64),
    /// A plugin has failed for this reason, and the connection closes.
    Failed(String),
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable => f.write_str("no enabled plugin defines this control call"),
            Self::Code(code) => write!(f, "the plugin returned {code}"),
            Self::Failed(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for ControlError {}

/// Text from a plugin, made safe for one line of a log or a terminal.
pub(crate) fn printable(bytes: &[u8]) -> String {
    const MAX_BYTES: usize = 1024;
    let mut line = String::new();
    for char in
        String::from_utf8_lossy(bytes[..bytes.len().min(MAX_BYTES)].trim_ascii_end()).chars()
    {
        match char {
            '"' | '\'' | '\\' => line.push(char),
            _ => line.extend(char.escape_debug()),
        }
    }
    line
}
