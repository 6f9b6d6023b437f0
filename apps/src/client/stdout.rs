//! Standard output, shared by parallel transfers in the order of their URLs.
//!
//! The first unfinished transfer writes straight through. Those behind it go to temporary files:
//! left unread they could fill the connection's window and starve the one that they wait for.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use mio::Interest;
use tempfile::SpooledTempFile;

use crate::failure::{Exit, Failure};
use crate::net::EventLoop;

/// What a waiting transfer keeps in memory before it moves to a file.
const SPOOL_MEMORY: usize = 32 << 10;

/// A transfer's place in the order.
#[derive(Clone, Copy)]
pub(super) struct Place(usize);

pub(super) struct Stdout {
    file: File,
    pub is_terminal: bool,
    /// Order does not matter to /dev/null.
    is_null: bool,
    first_place: usize,
    queue: VecDeque<Slot>,
    failure: Option<Failure>,
}

#[derive(Default)]
struct Slot {
    spool: Option<SpooledTempFile>,
    spool_written: u64,
    finished: bool,
}

impl Stdout {
    pub(super) fn new(net: &EventLoop) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let metadata = file.metadata()?;
        let is_null = metadata.file_type().is_char_device()
            && std::fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == metadata.rdev());
        // The parent may have left it non-blocking. What cannot be watched never blocks.
        let file = super::input::unblock(file, net, Interest::WRITABLE);
        if rustix::fs::fcntl_getfl(&file)?.contains(rustix::fs::OFlags::NONBLOCK) {
            let _ = net.watch(&file, Interest::WRITABLE);
        }
        Ok(Self {
            is_terminal: file.is_terminal(),
            file,
            is_null,
            first_place: 0,
            queue: VecDeque::new(),
            failure: None,
        })
    }

    pub(super) fn reserve(&mut self) -> Place {
        self.queue.push_back(Slot::default());
        Place(self.first_place + self.queue.len() - 1)
    }

    /// How many transfers have output that is still to come or to be written.
    pub(super) fn backlog(&self) -> usize {
        self.queue.len()
    }

    /// Returns how much was taken. Less than all means that the reader is behind, and the event
    /// loop wakes when it catches up. With `all`, the rest is kept for it instead.
    ///
    /// An error ends every transfer, so it is left for [`flush`](Self::flush) to report.
    pub(super) fn write(&mut self, place: Place, bytes: &[u8], all: bool) -> usize {
        self.try_write(place.0 - self.first_place, bytes, all)
            .unwrap_or_else(|failure| {
                self.failure.get_or_insert(failure);
                0
            })
    }

    fn try_write(&mut self, index: usize, bytes: &[u8], all: bool) -> Result<usize, Failure> {
        let slot = &mut self.queue[index];
        let direct = self.is_null || (index == 0 && slot.spool.is_none());
        let written = if direct {
            write_some(&self.file, bytes)?
        } else {
            0
        };
        if written == bytes.len() || (index == 0 && !all) {
            return Ok(written);
        }
        let spool = slot
            .spool
            .get_or_insert_with(|| SpooledTempFile::new(SPOOL_MEMORY));
        spool
            .seek(SeekFrom::End(0))
            .and_then(|_| spool.write_all(&bytes[written..]))
            .map_err(spool_failed)?;
        Ok(bytes.len())
    }

    pub(super) fn finish(&mut self, place: Place) {
        self.queue[place.0 - self.first_place].finished = true;
    }

    /// Writes what has been waiting for its turn or for the reader.
    pub(super) fn flush(&mut self) -> Result<(), Failure> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        while let Some(slot) = self.queue.front_mut() {
            if !slot.drain_into(&self.file)? || !slot.finished {
                break;
            }
            self.queue.pop_front();
            self.first_place += 1;
        }
        Ok(())
    }
}

impl Slot {
    /// Returns whether nothing is left.
    fn drain_into(&mut self, file: &File) -> Result<bool, Failure> {
        let Some(spool) = &mut self.spool else {
            return Ok(true);
        };
        let mut buffer = [0; SPOOL_MEMORY];
        spool
            .seek(SeekFrom::Start(self.spool_written))
            .map_err(spool_failed)?;
        while let len @ 1.. = spool.read(&mut buffer).map_err(spool_failed)? {
            let written = write_some(file, &buffer[..len])?;
            self.spool_written += written as u64;
            if written < len {
                return Ok(false);
            }
        }
        (self.spool, self.spool_written) = (None, 0);
        Ok(true)
    }
}

/// Writes until done or until it would block.
fn write_some(mut file: &File, bytes: &[u8]) -> Result<usize, Failure> {
    let mut written = 0;
    while written < bytes.len() {
        match file.write(&bytes[written..]) {
            Ok(0) => return Err(Exit::Write.because("standard output takes no more")),
            Ok(len) => written += len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => {
                return Err(
                    Exit::Write.because(format!("cannot write to standard output: {error}"))
                );
            }
        }
    }
    Ok(written)
}

fn spool_failed(error: io::Error) -> Failure {
    let folder = std::env::temp_dir();
    Exit::Write.because(format!(
        "cannot hold a response in {} until its turn: {error}",
        folder.display()
    ))
}
