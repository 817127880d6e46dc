//! The commands that print an answer. `system` runs `job` and `report` against a real Prometheus.

pub mod audit;
pub mod doctor;
pub mod job;
pub mod job_resources;
mod job_waste;
pub mod mail;
pub mod rate_files;
