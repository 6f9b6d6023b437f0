//! The RTL's two cipher cores by themselves.

use crate::model::{CoreInputs, CoreOutputs, CoresModel};

// The operations of `rq_gcm`.
const NONE: u8 = 0;
const HASH_KEY: u8 = 1;
const TAG_MASK: u8 = 2;
const AAD: u8 = 3;
const TEXT: u8 = 4;
const LENGTHS: u8 = 5;

/// `rq_gcm` and `rq_aes_block`.
pub struct Cores {
    model: CoresModel,
    pins: CoreInputs,
}

impl Default for Cores {
    fn default() -> Self {
        let (mut model, mut pins) = (CoresModel::new(), CoreInputs::default());
        pins.reset = true;
        model.tick(&pins);
        pins.reset = false;
        Self { model, pins }
    }
}

impl Cores {
    /// The plaintext, if the tag at the end of `sealed` is right.
    pub fn open(&mut self, key: &[u8], nonce: &[u8], aad: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (text, tag) = sealed.split_at(sealed.len() - 16);
        self.wait(|outputs| outputs.ready);
        self.pins.key.copy_from_slice(key);
        self.pins.nonce.copy_from_slice(nonce);
        (self.pins.blocks, self.pins.start) = (text.len().div_ceil(16) as u8, true);
        self.wait(|outputs| outputs.primed);
        self.step(HASH_KEY, &[]);
        self.step(TAG_MASK, &[]);
        for block in aad.chunks(16) {
            self.step(AAD, block);
        }
        let mut plain = Vec::new();
        for block in text.chunks(16) {
            plain.extend(&self.step(TEXT, block).plain[..block.len()]);
        }
        self.step(LENGTHS, tag);
        self.wait(|outputs| outputs.done).authentic.then_some(plain)
    }

    /// The header protection mask for `sample`.
    pub fn mask(&mut self, key: &[u8], sample: &[u8]) -> [u8; 16] {
        self.pins.key.copy_from_slice(key);
        self.pins.data.copy_from_slice(sample);
        self.pins.mask_start = true;
        self.wait(|outputs| outputs.mask_done).mask
    }

    fn step(&mut self, op: u8, data: &[u8]) -> CoreOutputs {
        // What lies past the length must not matter.
        self.pins.data = [0xa5; 16];
        self.pins.data[..data.len()].copy_from_slice(data);
        (self.pins.op, self.pins.data_len) = (op, data.len() as u8);
        self.tick()
    }

    fn tick(&mut self) -> CoreOutputs {
        let outputs = self.model.tick(&self.pins);
        (self.pins.op, self.pins.start, self.pins.mask_start) = (NONE, false, false);
        outputs
    }

    fn wait(&mut self, until: impl Fn(&CoreOutputs) -> bool) -> CoreOutputs {
        let found = (0..32).map(|_| self.tick()).find(until);
        found.expect("the core answers")
    }
}
