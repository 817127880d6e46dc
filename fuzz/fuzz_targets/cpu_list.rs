#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| jobwatt_fuzz::cpu_list(text));
