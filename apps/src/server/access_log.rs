//! The access log: the Combined Log Format, then the wire format and the outcome.

use std::fmt::Write as _;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use revquic::Connection;
use revquic_h3::Headers;

use crate::failure::{Exit, Failure};

/// Longer values are cut, so that a request cannot make its line much longer than this.
const MAX_VALUE_LEN: usize = 2048;

pub(super) struct AccessLog {
    path: PathBuf,
    file: Mutex<File>,
    failing: AtomicBool,
}

impl AccessLog {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        Ok(Self {
            path: path.into(),
            file: Mutex::new(open(path)?),
            failing: AtomicBool::new(false),
        })
    }

    /// Starts a new file if the old one was moved away.
    pub(super) fn reopen(&self) -> Result<(), Failure> {
        let file = open(&self.path)?;
        *self.file.lock().unwrap_or_else(PoisonError::into_inner) = file;
        Ok(())
    }

    /// Writes whole lines. A failure is reported once, and serving goes on.
    pub(super) fn append(&self, lines: &str) {
        let result = self
            .file
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(lines.as_bytes());
        let was_failing = self.failing.swap(result.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (result, was_failing) {
            super::warn(Exit::Other.because(format!(
                "cannot write the access log {}: {error}",
                self.path.display()
            )));
        }
    }
}

fn open(path: &Path) -> Result<File, Failure> {
    let file = if path == Path::new("-") {
        io::stdout().as_fd().try_clone_to_owned().map(File::from)
    } else {
        OpenOptions::new().append(true).create(true).open(path)
    };
    file.map_err(|error| {
        Exit::Other.because(format!(
            "cannot open the access log {}: {error}",
            path.display()
        ))
    })
}

/// A request's line, until its outcome is known.
pub(super) struct LogEntry {
    before_status: String,
    after_bytes: String,
}

impl LogEntry {
    pub(super) fn new(quic: &Connection, date: &str, request: &Headers) -> Self {
        let mut before_status = format!("{} - - [{date}] \"", quic.path().remote.ip());
        push_escaped(&mut before_status, request.method());
        before_status.push(' ');
        push_escaped(&mut before_status, request.path());
        before_status.push_str(" HTTP/3\"");
        let mut after_bytes = String::new();
        for name in ["referer", "user-agent"] {
            after_bytes.push('"');
            push_escaped(&mut after_bytes, request.get(name));
            after_bytes.push_str("\" ");
        }
        let _ = write!(after_bytes, "{}", quic.version());
        Self {
            before_status,
            after_bytes,
        }
    }

    pub(super) fn finish(self, lines: &mut String, status: u16, bytes: u64, complete: bool) {
        let outcome = if complete { "complete" } else { "aborted" };
        let _ = writeln!(
            lines,
            "{} {status} {bytes} {} {outcome}",
            self.before_status, self.after_bytes
        );
    }
}

fn push_escaped(line: &mut String, value: Option<&[u8]>) {
    let value = value.unwrap_or(b"-");
    for &byte in value.iter().take(MAX_VALUE_LEN) {
        if matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\' {
            line.push(byte.into());
        } else {
            let _ = write!(line, "\\x{byte:02X}");
        }
    }
    if value.len() > MAX_VALUE_LEN {
        line.push_str("...");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_cannot_end_their_field_or_line() {
        let mut line = String::new();
        push_escaped(&mut line, Some(b"a\" \\\n\x1b\xc3"));
        assert_eq!(line, r"a\x22 \x5C\x0A\x1B\xC3");
        line.clear();
        push_escaped(&mut line, Some(&[b'a'; 60_000]));
        assert_eq!(line.len(), MAX_VALUE_LEN + 3);
    }
}
