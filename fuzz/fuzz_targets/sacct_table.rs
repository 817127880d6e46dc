#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| jobwatt_fuzz::sacct_table(text));
