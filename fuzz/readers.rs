//! The fuzz target for all that reads another process's bytes.

#![no_main]

#[path = "../tests/garbage/readers.rs"]
mod readers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| readers::read(input));
