#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| revquic_sim::script::fuzz::connection(data));
