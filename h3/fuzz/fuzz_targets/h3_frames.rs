#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| revquic_h3::fuzzing::frames(data));
