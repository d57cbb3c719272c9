#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| levee::internal::fuzzing::apiserver_log(data));
