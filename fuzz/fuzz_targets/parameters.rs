#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| revquic::testing::parameters(data));
