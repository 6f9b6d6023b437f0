//! Control calls that the host answers, for what a sandbox cannot do by itself.
//!
//! On another Core QUIC host they fail like any call that no plugin defines.

use std::collections::VecDeque;
use std::fs;
use std::io::{Read, Write};
use std::sync::{Mutex, PoisonError};

use ring::rand::{self, SystemRandom};
use ring::{digest, hmac};

use super::cost;
use super::files::{FILE_BYTES, Folder};
use super::guest::{Guest, Stop};
use crate::Value;

/// "revq", in the upper half.
const BASE: u64 = 0x7265_7671 << 32;
const RANDOM: u64 = BASE + 1;
const SIGN: u64 = BASE + 2;
const REMEMBER: u64 = BASE + 3;
const RECALL: u64 = BASE + 4;

const MAX_PEERS: usize = 1024;
const MAX_NOTE_BYTES: usize = 256;
/// A note's file starts with this, and goes on with its values in postcard's encoding.
const NOTE_FORMAT: &[u8] = b"revquic plugin note 1\n";

pub(crate) fn is_service(id: u64) -> bool {
    id >> 32 == BASE >> 32
}

/// What the instances of one plugin share.
pub(crate) struct Services {
    key: hmac::Key,
    /// By the name of their file, the oldest first.
    notes: Mutex<VecDeque<(String, Vec<u8>)>>,
}

impl Services {
    pub(crate) fn new() -> Option<Self> {
        Some(Self {
            key: hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).ok()?,
            notes: Mutex::default(),
        })
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    (bytes.as_chunks().0.iter()).map(|word| u64::from_be_bytes(*word))
}

fn encoded(value: &impl serde::Serialize) -> Result<Vec<u8>, Stop> {
    postcard::to_allocvec(value).map_err(|_| Stop::Failed)
}

pub(super) fn call(guest: &mut Guest<'_>, id: u64, inputs: &[Value]) -> Result<Vec<Value>, Stop> {
    match id {
        RANDOM => {
            let random = rand::generate::<[u8; 8]>(&SystemRandom::new());
            let bytes = random.map_err(|_| Stop::Failed)?.expose();
            Ok(words(&bytes).map(Value::U64).collect())
        }
        SIGN => {
            let peer = guest
                .host
                .connection
                .with(|cx| cx.connection().path().remote);
            let message = encoded(&(peer.map(|peer| peer.ip().to_canonical()), inputs))?;
            guest.memory.spent += 10 * message.len() as u64;
            let tag = hmac::sign(&guest.host.plugin(guest.plugin).services.key, &message);
            Ok(words(&tag.as_ref()[..16]).map(Value::U64).collect())
        }
        REMEMBER => remember(guest, inputs).map(|()| Vec::new()),
        RECALL => recall(guest),
        _ => Err(Stop::Absent),
    }
}

/// A client knows its peer by name, address and port; a server by address.
fn note_name(guest: &mut Guest<'_>) -> Result<String, Stop> {
    let peer = guest.host.connection.with(|cx| {
        let (conn, address) = (cx.connection(), cx.connection().path().remote);
        let server = (conn.server_name().map(str::to_owned), address.port());
        (address.ip(), (!conn.is_server()).then_some(server))
    });
    let subject = encoded(&(&guest.host.plugin(guest.plugin).name, peer))?;
    let hash = digest::digest(&digest::SHA256, &subject);
    let hex = words(&hash.as_ref()[..16]).map(|word| format!("{word:016x}"));
    Ok(hex.collect::<String>() + ".note")
}

fn remember(guest: &mut Guest<'_>, values: &[Value]) -> Result<(), Stop> {
    let (name, note) = (note_name(guest)?, encoded(&values)?);
    if note.len() > MAX_NOTE_BYTES {
        return Err(Stop::refused(format!("a note over {MAX_NOTE_BYTES} bytes")));
    }
    let plugin = guest.host.plugin(guest.plugin);
    guest.memory.spent += cost::NOTE;
    {
        let mut notes = (plugin.services.notes.lock()).unwrap_or_else(PoisonError::into_inner);
        notes.retain(|(other, _)| *other != name);
        if notes.len() == MAX_PEERS {
            notes.pop_front();
        }
        notes.push_back((name.clone(), note.clone()));
    }
    let Some(folder) = &plugin.folder else {
        return Ok(());
    };
    guest.memory.spent += cost::FILE;
    if !folder.path.join(&name).exists() {
        folder.charge(FILE_BYTES)?;
    }
    let draft = format!("{name}.{}-{}", std::process::id(), guest.host.serial);
    store(folder, &draft, &name, &note).map_err(|error| {
        let _ = fs::remove_file(folder.path.join(draft));
        Stop::refused(format!("the file {name}: {error}"))
    })
}

fn store(folder: &Folder, draft: &str, name: &str, note: &[u8]) -> std::io::Result<()> {
    (folder.create(draft)?).write_all(&[NOTE_FORMAT, note].concat())?;
    fs::rename(folder.path.join(draft), folder.path.join(name))
}

fn recall(guest: &mut Guest<'_>) -> Result<Vec<Value>, Stop> {
    let name = note_name(guest)?;
    let plugin = guest.host.plugin(guest.plugin);
    guest.memory.spent += cost::NOTE;
    let known = {
        let notes = (plugin.services.notes.lock()).unwrap_or_else(PoisonError::into_inner);
        notes.iter().find(|each| each.0 == name).cloned()
    };
    let note = match (known, &plugin.folder) {
        (Some((_, note)), _) => note,
        (None, None) => return Err(Stop::Absent),
        (None, Some(folder)) => {
            guest.memory.spent += cost::FILE;
            let file = fs::File::open(folder.path.join(&name)).map_err(|_| Stop::Absent)?;
            let (limit, mut bytes) = (NOTE_FORMAT.len() + MAX_NOTE_BYTES, Vec::new());
            let is_read = file.take(limit as u64).read_to_end(&mut bytes).is_ok();
            let note = bytes.strip_prefix(NOTE_FORMAT).filter(|_| is_read);
            note.unwrap_or_default().to_vec()
        }
    };
    postcard::from_bytes(&note).map_err(|_| Stop::refused(format!("{name}, which is damaged")))
}
