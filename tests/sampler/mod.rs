//! When and where a node is sampled, handing snapshots to the outputs, and keeping the job history.

pub mod default_mode;
pub mod history;
pub mod publishing;
