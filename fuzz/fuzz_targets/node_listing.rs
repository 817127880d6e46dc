#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| jobwatt_fuzz::node_listing(text));
