//! The check of who can read this node's jobs.

use super::service::Exporter;
use super::{Finding, Level};
use crate::model::Withheld;

/// Who is let in, going by the exporter's settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// `--web.allow-anonymous`.
    Everybody,
    /// The web configuration has a password or client certificates.
    Authenticated,
    /// No client can authenticate.
    AnonymousOnly,
}

/// `expected` is what this node's slurm.conf asks for, as doctor reads it.
pub fn finding(
    exporter: &Exporter,
    admission: Admission,
    expected: Option<Withheld>,
) -> Option<Finding> {
    let finding = |level, code, detail: &str| Finding::new("privacy", level, code, detail);
    let withheld =
        |detail: &str| finding(Level::Warning, "withheld", detail).remedy(Withheld::REMEDY);
    let withholds = (exporter.scrape()).map(|scrape| !scrape.all("withheld_info").is_empty());
    Some(match (admission, expected, withholds) {
        _ if matches!(exporter, Exporter::PushesOnly) => return None,
        (Admission::Authenticated, ..) => finding(
            Level::Ok,
            "protected",
            "clients can authenticate, by the web configuration",
        ),
        (_, None, Some(true)) => withheld(
            "the running exporter withholds jobs from clients that have not authenticated. Its status page says why",
        ),
        (_, Some(expected), Some(true)) | (Admission::AnonymousOnly, Some(expected), None) => {
            withheld(&expected.to_string())
        }
        (Admission::Everybody, ..) => finding(
            Level::Note,
            "open",
            "any client can read jobs, by --web.allow-anonymous",
        ),
        (_, Some(expected), Some(false)) => {
            let detail = format!(
                "the running exporter shows jobs, although {}",
                expected.cause
            );
            finding(Level::Warning, "exposed", &detail).remedy(
                "Unless it has a web configuration or --web.allow-anonymous that doctor was not given, set SLURM_CONF in /etc/jobwatt/node.env and restart it.",
            )
        }
        (_, None, _) => finding(
            Level::Note,
            "public",
            "any client can read jobs, since no slurm.conf with PrivateData=jobs is found",
        ),
    })
}
