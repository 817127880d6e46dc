//! The shipped `MailProg`, `jobwatt mail` and `jobwatt summary`. `system::mail_on_slurm` has a real
//! Slurm call them.

mod failures;
mod hostile_text;
pub mod site;
mod waiting;
