#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| jobwatt_fuzz::journal_text(bytes));
