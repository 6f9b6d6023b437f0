//! The session file: one ticket per origin and set of credentials.
//!
//! A resumed handshake shows no certificates. A ticket is therefore filed under what the client
//! trusted and presented when it got it, or one from a run with `-k` would skip verification.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use revquic::Ticket;
use ring::digest::{SHA256, digest};

use super::report::Report;

/// The first line. Each other line has a key, a ticket and a checksum of the two.
const FORMAT: &str = "revquic-sessions 1";
const MAX_TICKETS: usize = 64;
const MAX_FILE_LEN: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Sessions {
    path: Option<PathBuf>,
    /// Oldest first.
    tickets: Vec<(String, Ticket)>,
    changed: bool,
}

impl Sessions {
    pub(super) fn load(path: &Path, report: &Report) -> Self {
        let mut text = Vec::new();
        let tickets = match File::open(path)
            .and_then(|file| file.take(MAX_FILE_LEN).read_to_end(&mut text))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error.to_string()),
            Ok(_) => parse(&text).map_err(String::from),
        };
        let tickets = tickets.unwrap_or_else(|why| {
            report.warn(format_args!(
                "ignoring the session file {}: {why}",
                path.display()
            ));
            Vec::new()
        });
        Self {
            path: Some(path.into()),
            tickets,
            changed: false,
        }
    }

    pub(super) fn is_kept(&self) -> bool {
        self.path.is_some()
    }

    pub(super) fn get(&self, key: &str) -> Option<&Ticket> {
        self.tickets
            .iter()
            .find(|(other, _)| other == key)
            .map(|(_, ticket)| ticket)
    }

    /// Drops a used ticket, so that an observer cannot link two connections by it.
    pub(super) fn replace(&mut self, key: &str, ticket: Option<Ticket>) {
        self.tickets.retain(|(other, _)| other != key);
        self.tickets
            .extend(ticket.map(|ticket| (key.to_owned(), ticket)));
        self.tickets
            .drain(..self.tickets.len().saturating_sub(MAX_TICKETS));
        self.changed = true;
    }

    pub(super) fn save(&self, report: &Report) {
        let Some(path) = self.path.as_ref().filter(|_| self.changed) else {
            return;
        };
        let mut text = format!("{FORMAT}\n");
        for (key, ticket) in &self.tickets {
            let entry = format!("{key} {}", BASE64_STANDARD.encode(ticket.to_bytes()));
            text += &format!("{entry} {}\n", fingerprint(entry.as_bytes()));
        }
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

fn parse(text: &[u8]) -> Result<Vec<(String, Ticket)>, &'static str> {
    let text = String::from_utf8_lossy(text);
    let mut lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let entry = |line: &str| {
        // A wrong bit in a secret would not merely waste the ticket, but fail the handshake.
        let (entry, _) = line
            .rsplit_once(' ')
            .filter(|(entry, sum)| fingerprint(entry.as_bytes()) == *sum)?;
        let (key, ticket) = entry.rsplit_once(' ')?;
        Some((
            key.to_owned(),
            Ticket::from_bytes(&BASE64_STANDARD.decode(ticket).ok()?).ok()?,
        ))
    };
    match lines.next() {
        None => Ok(Vec::new()),
        Some(FORMAT) => lines
            .map(entry)
            .collect::<Option<_>>()
            .ok_or("it is damaged"),
        Some(_) => Err("it is damaged, or not in this version's format"),
    }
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
