//! The pins of the Verilated models, as `model/shim.cpp` lays them out.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Beat {
    pub data: [u8; 16],
    pub keep: u16,
    pub last: bool,
    pub user: bool,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct EngineInputs {
    pub frame: Beat,
    pub write_data: u32,
    pub write_at: u16,
    pub read_at: u16,
    pub write_strobes: u8,
    pub dma_response: u8,
    pub reset: bool,
    pub frame_valid: bool,
    pub pass_ready: bool,
    pub write_address_valid: bool,
    pub write_data_valid: bool,
    pub response_ready: bool,
    pub read_valid: bool,
    pub value_ready: bool,
    pub burst_ready: bool,
    pub dma_ready: bool,
    pub dma_response_valid: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct EngineOutputs {
    pub pass: Beat,
    pub dma_data: [u8; 16],
    pub burst_at: u64,
    pub value: u32,
    pub burst_len: u8,
    pub write_response: u8,
    pub read_response: u8,
    pub irq: bool,
    pub frame_ready: bool,
    pub pass_valid: bool,
    pub write_address_ready: bool,
    pub write_data_ready: bool,
    pub response_valid: bool,
    pub read_ready: bool,
    pub value_valid: bool,
    pub burst_valid: bool,
    pub dma_valid: bool,
    pub dma_last: bool,
    pub dma_response_ready: bool,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct CoreInputs {
    pub key: [u8; 16],
    pub nonce: [u8; 12],
    pub data: [u8; 16],
    pub blocks: u8,
    pub op: u8,
    pub data_len: u8,
    pub reset: bool,
    pub start: bool,
    pub mask_start: bool,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct CoreOutputs {
    pub plain: [u8; 16],
    pub mask: [u8; 16],
    pub ready: bool,
    pub primed: bool,
    pub done: bool,
    pub authentic: bool,
    pub mask_done: bool,
}

unsafe extern "C" {
    safe fn engine_new(seed: c_int) -> *mut c_void;
    fn engine_free(model: *mut c_void);
    fn engine_tick(model: *mut c_void, inputs: &EngineInputs, outputs: &mut EngineOutputs);
    fn engine_holds(model: *const c_void, bytes: *const u8, len: usize) -> bool;
    safe fn cores_new() -> *mut c_void;
    fn cores_free(model: *mut c_void);
    fn cores_tick(model: *mut c_void, inputs: &CoreInputs, outputs: &mut CoreOutputs);
}

/// `revquic_offload`.
pub(crate) struct EngineModel(*mut c_void);

// SAFETY: the model has a Verilator context of its own, and runs no thread.
unsafe impl Send for EngineModel {}

impl EngineModel {
    /// `seed` decides what its registers hold before the reset.
    pub(crate) fn new(seed: u16) -> Self {
        Self(engine_new(c_int::from(seed) + 1))
    }

    pub(crate) fn tick(&mut self, inputs: &EngineInputs) -> EngineOutputs {
        let mut outputs = EngineOutputs::default();
        // SAFETY: the model is live, and the structures match the shim's.
        unsafe { engine_tick(self.0, inputs, &mut outputs) };
        outputs
    }

    pub(crate) fn holds(&self, bytes: &[u8]) -> bool {
        // SAFETY: the model is live, and the pointer and the length are those of a slice.
        unsafe { engine_holds(self.0, bytes.as_ptr(), bytes.len()) }
    }
}

impl Drop for EngineModel {
    fn drop(&mut self) {
        // SAFETY: it came from `engine_new`, and is not used again.
        unsafe { engine_free(self.0) }
    }
}

/// `cipher_cores`.
pub(crate) struct CoresModel(*mut c_void);

impl CoresModel {
    pub(crate) fn new() -> Self {
        Self(cores_new())
    }

    pub(crate) fn tick(&mut self, inputs: &CoreInputs) -> CoreOutputs {
        let mut outputs = CoreOutputs::default();
        // SAFETY: the model is live, and the structures match the shim's.
        unsafe { cores_tick(self.0, inputs, &mut outputs) };
        outputs
    }
}

impl Drop for CoresModel {
    fn drop(&mut self) {
        // SAFETY: it came from `cores_new`, and is not used again.
        unsafe { cores_free(self.0) }
    }
}
