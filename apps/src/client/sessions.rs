//! The session file: one ticket and one key record per origin and set of credentials.
//!
//! A resumed handshake shows no certificates. A ticket is therefore filed under what the client
//! trusted and presented when it got it, or one from a run with `-k` would skip verification.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use revquic::Ticket;
use revquic::early_key::KeyRecord;
use ring::digest::{SHA256, digest};

use super::report::Report;

/// The first line. Each other line has a key, a ticket or a key record, and a checksum of the two.
const FORMAT: &str = "revquic-sessions 2";
/// The same without key records.
const FORMAT_1: &str = "revquic-sessions 1";
/// Of each kind.
const MAX_ENTRIES: usize = 64;
const MAX_FILE_LEN: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Sessions {
    path: Option<PathBuf>,
    pub tickets: Shelf<Ticket>,
    pub records: Shelf<KeyRecord>,
}

/// The newest values of one kind, by key.
pub(super) struct Shelf<T> {
    /// Oldest first.
    entries: Vec<(String, T)>,
    changed: bool,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            changed: false,
        }
    }
}

impl<T> Shelf<T> {
    pub(super) fn get(&self, key: &str) -> Option<&T> {
        let entry = self.entries.iter().find(|(other, _)| other == key);
        entry.map(|(_, value)| value)
    }

    pub(super) fn replace(&mut self, key: &str, value: Option<T>) {
        self.entries.retain(|(other, _)| other != key);
        self.entries
            .extend(value.map(|value| (key.to_owned(), value)));
        self.entries
            .drain(..self.entries.len().saturating_sub(MAX_ENTRIES));
        self.changed = true;
    }

    fn write(&self, text: &mut String, to_bytes: fn(&T) -> Vec<u8>) {
        for (key, value) in &self.entries {
            let entry = format!("{key} {}", BASE64_STANDARD.encode(to_bytes(value)));
            *text += &format!("{entry} {}\n", fingerprint(entry.as_bytes()));
        }
    }
}

impl Sessions {
    pub(super) fn load(path: &Path, report: &Report) -> Self {
        let mut text = Vec::new();
        let stored = match File::open(path)
            .and_then(|file| file.take(MAX_FILE_LEN).read_to_end(&mut text))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error.to_string()),
            Ok(_) => Self::parse(&text).map_err(String::from),
        };
        let stored = stored.unwrap_or_else(|why| {
            report.warn(format_args!(
                "ignoring the session file {}: {why}",
                path.display()
            ));
            Self::default()
        });
        Self {
            path: Some(path.into()),
            ..stored
        }
    }

    fn parse(text: &[u8]) -> Result<Self, &'static str> {
        let text = String::from_utf8_lossy(text);
        let mut lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        if !matches!(lines.next(), None | Some(FORMAT | FORMAT_1)) {
            return Err("it is damaged, or not in this version's format");
        }
        let mut this = Self::default();
        for line in lines {
            this.add_line(line).ok_or("it is damaged")?;
        }
        Ok(this)
    }

    fn add_line(&mut self, line: &str) -> Option<()> {
        // A wrong bit in a secret would not merely waste the ticket, but fail the handshake.
        let (entry, _) = line
            .rsplit_once(' ')
            .filter(|(entry, sum)| fingerprint(entry.as_bytes()) == *sum)?;
        let (key, value) = entry.rsplit_once(' ')?;
        let (key, bytes) = (key.to_owned(), BASE64_STANDARD.decode(value).ok()?);
        match KeyRecord::from_bytes(&bytes) {
            Ok(record) => self.records.entries.push((key, record)),
            Err(_) => (self.tickets.entries).push((key, Ticket::from_bytes(&bytes).ok()?)),
        }
        Some(())
    }

    pub(super) fn is_kept(&self) -> bool {
        self.path.is_some()
    }

    pub(super) fn save(&self, report: &Report) {
        let changed = self.tickets.changed || self.records.changed;
        let Some(path) = self.path.as_ref().filter(|_| changed) else {
            return;
        };
        let mut text = format!("{FORMAT}\n");
        self.tickets.write(&mut text, Ticket::to_bytes);
        self.records.write(&mut text, KeyRecord::to_bytes);
        if let Err(error) = replace_privately(path, &text) {
            report.warn(format_args!(
                "cannot save the session file {}: {error}",
                path.display()
            ));
        }
    }
}

pub(super) fn fingerprint(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(&digest(&SHA256, bytes).as_ref()[..18])
}

/// Swaps in a whole new file that only its owner can read.
fn replace_privately(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.persist(&path)?;
    Ok(())
}
