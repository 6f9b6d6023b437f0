//! Files, inside one folder and under a quota.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::guest::{Guest, Stop};

const MAX_FILES_PER_INSTANCE: usize = 4;
/// Over all of a plugin's connections, which must leave descriptors for the application.
const MAX_OPEN_FILES: u64 = 256;
const MAX_NAME_BYTES: usize = 64;
/// What a file takes of the quota by existing.
pub(super) const FILE_BYTES: u64 = 4096;

pub(crate) struct Folder {
    pub(super) path: PathBuf,
    bytes_left: AtomicU64,
    files_left: AtomicU64,
}

fn take(left: &AtomicU64, amount: u64) -> bool {
    (left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount))).is_ok()
}

impl Folder {
    pub(crate) fn open(path: &Path, quota: u64) -> io::Result<Arc<Self>> {
        fs::create_dir_all(path)?;
        Ok(Arc::new(Self {
            path: fs::canonicalize(path)?,
            bytes_left: quota.into(),
            files_left: MAX_OPEN_FILES.into(),
        }))
    }

    pub(super) fn charge(&self, bytes: u64) -> Result<(), Stop> {
        match take(&self.bytes_left, bytes) {
            true => Ok(()),
            false => Err(Stop::refused("writing past its file quota")),
        }
    }

    /// Never opens what is there already, so it follows no link.
    pub(super) fn create(&self, name: &str) -> io::Result<File> {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        (options.write(true).create_new(true)).open(self.path.join(name))
    }
}

struct Descriptor(Arc<Folder>);

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.files_left.fetch_add(1, Relaxed);
    }
}

pub(crate) struct OpenFile {
    writer: BufWriter<File>,
    descriptor: Descriptor,
}

/// The last part of a path: published plugins name files such as `/tmp/acks.log`.
fn file_name(path: &[u8]) -> Option<&str> {
    let tail = &path[path.len().saturating_sub(MAX_NAME_BYTES + 1)..];
    let name = tail.rsplit(|byte| b"/\\".contains(byte)).next()?;
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let is_good = (1..=MAX_NAME_BYTES).contains(&name.len()) && name.iter().all(is_plain);
    str::from_utf8(name).ok().filter(|_| is_good)
}

pub(super) fn create(guest: &mut Guest<'_>, at: u32, len: u32) -> Result<i64, Stop> {
    let host = &mut *guest.host;
    let folder = host.plugin(guest.plugin).folder.clone();
    let folder = folder.ok_or_else(|| Stop::refused("a file, for lack of a folder"))?;
    let name = file_name(guest.memory.bytes(at, len)?)
        .ok_or_else(|| Stop::refused("a file name that is not 1 to 64 of A-Z a-z 0-9 . _ -"))?;
    let files = &mut host.instances[guest.plugin].files;
    if files.len() == MAX_FILES_PER_INSTANCE || !take(&folder.files_left, 1) {
        return Err(Stop::refused("a file, as too many are open"));
    }
    let descriptor = Descriptor(folder);
    descriptor.0.charge(FILE_BYTES)?;
    let (seconds, process) = (host.clock.unix_now().secs(), std::process::id());
    let name = format!("{seconds}-{process}-{}-{name}", host.serial);
    let file = (descriptor.0.create(&name))
        .map_err(|error| Stop::refused(format!("the file {name}: {error}")))?;
    files.push(OpenFile {
        writer: BufWriter::new(file),
        descriptor,
    });
    Ok(files.len() as i64 - 1)
}

pub(super) fn write(guest: &mut Guest<'_>, file: i64, at: u32, len: u32) -> Result<i64, Stop> {
    let files = &mut guest.host.instances[guest.plugin].files;
    let file = usize::try_from(file).ok().and_then(|at| files.get_mut(at));
    let file = file.ok_or_else(|| Stop::refused("a file that it has not created"))?;
    guest.memory.spent += 4 * u64::from(len);
    let bytes = guest.memory.bytes(at, len)?;
    file.descriptor.0.charge(len.into())?;
    (file.writer.write_all(bytes)).map_err(|error| Stop::refused(format!("a write: {error}")))?;
    Ok(len.into())
}
