#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| jobwatt_fuzz::published_figures(text));
