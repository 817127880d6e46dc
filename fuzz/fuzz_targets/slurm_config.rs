#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| jobwatt_fuzz::slurm_config(text));
