//! Every test that needs more than one module. Those under `system` need root or other programs,
//! are ignored by plain `cargo test`, and are run by `tests/run`.

mod captures;
mod cgroups;
mod command_line;
mod energy;
mod exposition;
mod faults;
mod frequency;
mod limits;
mod lives;
mod parsers;
mod processes;
mod properties;
mod sharing;
mod state;
mod store;
mod support;
mod system;
mod year;
