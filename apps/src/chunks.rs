//! Read buffers that are lent to the transport as [`Bytes`] and reused once it lets go.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::{Bytes, BytesMut};

/// The size of a buffer: small enough to stay in cache until it is sealed into packets.
pub const CHUNK_LEN: usize = 128 << 10;

/// Less than this is copied out, so that a few unacknowledged bytes never pin a whole buffer.
const MIN_LENT_LEN: usize = CHUNK_LEN / 4;

/// The most buffers that a pool tracks. It loses sight of others, which are freed when done.
const MAX_TRACKED: usize = 256;

/// A pool of read buffers. A steady transfer through it allocates nothing.
#[derive(Debug, Default)]
pub struct ChunkPool {
    free: Vec<BytesMut>,
    lent: VecDeque<Bytes>,
}

impl ChunkPool {
    /// Reads up to `len` bytes, and at most [`CHUNK_LEN`], at `offset`. Empty means end of file.
    pub fn read_at(&mut self, file: &File, offset: u64, len: usize) -> io::Result<Bytes> {
        self.fill(len, |buffer| file.read_at(buffer, offset))
    }

    /// Frees the buffers that are not in use.
    pub fn trim(&mut self) {
        self.free.clear();
        self.lent.clear();
    }

    pub(crate) fn fill(
        &mut self,
        len: usize,
        mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<Bytes> {
        let mut buffer = self.take();
        let filled = loop {
            match read(&mut buffer[..len.min(CHUNK_LEN)]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result,
            }
        };
        if let Ok(filled @ MIN_LENT_LEN..) = filled {
            let whole = buffer.freeze();
            let part = whole.slice(..filled);
            if self.lent.len() == MAX_TRACKED {
                self.lent.pop_front();
            }
            self.lent.push_back(whole);
            return Ok(part);
        }
        let copy = filled.map(|filled| Bytes::copy_from_slice(&buffer[..filled]));
        self.free.push(buffer);
        copy
    }

    fn take(&mut self) -> BytesMut {
        if self.free.is_empty() {
            for _ in 0..self.lent.len() {
                match self.lent.pop_front().map(Bytes::try_into_mut) {
                    Some(Ok(returned)) => self.free.push(returned),
                    Some(Err(in_use)) => self.lent.push_back(in_use),
                    None => break,
                }
            }
        }
        self.free
            .pop()
            .unwrap_or_else(|| BytesMut::zeroed(CHUNK_LEN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pool: &mut ChunkPool, len: usize, byte: u8) -> Bytes {
        let fill = |buffer: &mut [u8]| {
            buffer.fill(byte);
            Ok(buffer.len())
        };
        pool.fill(len, fill).unwrap()
    }

    #[test]
    fn a_buffer_is_reused_only_after_its_last_user_is_done() {
        let mut pool = ChunkPool::default();
        let held = filled(&mut pool, CHUNK_LEN, 1);
        let second = filled(&mut pool, CHUNK_LEN, 2).as_ptr();
        for _ in 0..3 {
            assert_eq!(filled(&mut pool, CHUNK_LEN, 3).as_ptr(), second);
        }
        assert!(held.iter().all(|byte| *byte == 1));
        assert_eq!(pool.lent.len(), 2);
    }

    #[test]
    fn small_reads_pin_no_buffer() {
        let mut pool = ChunkPool::default();
        let held: Vec<_> = (0..10).map(|byte| filled(&mut pool, 100, byte)).collect();
        assert_eq!((pool.free.len(), pool.lent.len()), (1, 0));
        assert_eq!(held[4], [4; 100][..]);
    }
}
