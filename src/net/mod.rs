//! What jobwatt's clients share.

pub mod tls;
