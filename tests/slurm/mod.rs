//! Reading the controller and slurm.conf.

pub mod cluster_commands;
pub mod cluster_rest;
pub mod gpus;
pub mod listings;
pub mod poll_memory;
pub mod runs;
pub mod slurm_conf;
