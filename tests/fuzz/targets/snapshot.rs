#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| levee::internal::fuzzing::snapshot(data));
