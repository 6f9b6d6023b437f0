//! Datagrams as GSO and GRO carry them.

use std::net::SocketAddr;

/// Datagrams end to end, all `segment_len` long except perhaps the last.
pub struct Batch {
    pub buffer: Vec<u8>,
    pub len: usize,
    pub segment_len: usize,
    /// The destination when sending, the source when receiving.
    pub remote: SocketAddr,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            buffer: vec![0; 1 << 16],
            len: 0,
            segment_len: 1,
            remote: ([127, 0, 0, 1], 0).into(),
        }
    }
}

impl Batch {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    pub fn append(&mut self, datagram: &[u8]) {
        let end = self.len + datagram.len();
        // quinn leaves the buffer no longer than what it wrote.
        self.buffer.resize(self.buffer.len().max(end), 0);
        self.buffer[self.len..end].copy_from_slice(datagram);
        self.len = end;
    }

    pub fn count(&self) -> usize {
        self.len.div_ceil(self.segment_len)
    }

    pub fn datagrams(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes().chunks(self.segment_len)
    }

    pub fn datagrams_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.buffer[..self.len].chunks_mut(self.segment_len)
    }
}

/// A list of batches that keeps its buffers when cleared.
#[derive(Default)]
pub struct Flight {
    batches: Vec<Batch>,
    used: usize,
}

impl Flight {
    pub fn batches(&mut self) -> &mut [Batch] {
        &mut self.batches[..self.used]
    }

    pub fn clear(&mut self) {
        self.used = 0;
    }

    /// Appends an empty batch.
    pub fn push(&mut self) -> &mut Batch {
        if self.used == self.batches.len() {
            self.batches.push(Batch::default());
        }
        self.used += 1;
        let batch = &mut self.batches[self.used - 1];
        batch.len = 0;
        batch
    }

    pub fn pop(&mut self) {
        self.used -= 1;
    }
}
