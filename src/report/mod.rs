//! What people read in a terminal.

pub mod audit;
pub mod bill;
pub mod cost;
pub mod doctor;
pub mod job;
pub mod show;
pub mod split_check;
