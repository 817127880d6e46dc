//! `jobwatt mail` and `jobwatt summary`: a job's figures in the mail that Slurm sends at its end.
//!
//! `notice` is what Slurm gives its `MailProg`, after `cleaning`. It waits in the `spool`, so that
//! the controller does not. One `worker` serves the whole spool: it asks for each job's `figures`
//! until they are final, and puts the mail in the `outbox`, which runs the site's mailer.

mod cleaning;
mod figures;
mod notice;
mod outbox;
mod spool;
mod worker;

pub use figures::{AskForJob, JobQuestion, NoAnswer, wait_for_summary};
pub use notice::{SlurmNotice, SlurmVariables};
pub use outbox::MailerSettings;
pub use spool::MailSpool;
pub use worker::deliver_spool;
