//! Handing snapshots to the outputs, and keeping the job history.

pub mod history;
pub mod publishing;
