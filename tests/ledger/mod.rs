//! The accounting rules, on a simulated node.

pub mod clock_curve;
pub mod faults;
pub mod floor;
pub mod gpu_holding;
pub mod gpu_instances;
pub mod gpu_sharing;
pub mod handovers;
pub mod idle;
pub mod lifecycle;
pub mod properties;
pub mod replays;
pub mod rows;
pub mod runs;
pub mod saved_shape;
pub mod sharing;
pub mod traffic;
pub mod unusable;
pub mod unwatched;
pub mod waste;
pub mod whole_node;
pub mod year;
