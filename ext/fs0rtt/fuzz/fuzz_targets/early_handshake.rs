#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| revquic_fs0rtt_fuzz::handshake(data));
