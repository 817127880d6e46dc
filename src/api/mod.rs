//! The cluster role's API, by which a cluster's users ask the history for their own jobs, and its
//! client. `docs/reference/api.md` describes it.
//!
//! `routes` takes a request through four stages. `identity` finds out who the caller is, by `munge` or
//! from a proxy. `limits` gives the caller a turn. `access` says what Slurm lets that user see.
//! `answers` then reads the history as the `query` asks, at the site's `prices`, and the answer goes
//! out as JSON or as the `page`. `client` is the other end, for `--server`.

mod access;
mod answers;
mod client;
mod identity;
mod limits;
mod munge;
mod page;
mod prices;
mod query;
mod refusal;
mod routes;

pub use access::AccessCache;
pub use client::ApiClient;
pub use identity::{CallerIdentifier, TrustedProxy};
pub use munge::Munge;
pub use prices::SitePrices;
pub use query::{ApiQuery, word_for};
pub use refusal::ApiRefusal;
pub use routes::ApiRoutes;
