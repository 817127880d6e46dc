//! What Slurm gives its `MailProg`: a subject, a recipient, and variables that describe the job.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::cleaning;
use super::figures::JobQuestion;
use crate::model::readable::escaped;
use crate::model::text::excerpt;
use crate::query::JobSelection;

/// Slurm writes this before the job's name, so no user can forge it. The variables of an array's
/// one mail are those of an element's own mail.
const ARRAY_SUBJECT: &str = "Slurm Array Summary ";

/// The `SLURM_*` variables, without control characters.
#[derive(Debug, Serialize, Deserialize)]
pub struct SlurmVariables(pub(super) BTreeMap<String, String>);

impl SlurmVariables {
    pub fn among(all: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let of_slurm = all.filter_map(|(name, value)| {
            let name = name.into_string().ok()?;
            let is_plain = name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || it == '_');
            (name.starts_with("SLURM_") && is_plain)
                .then(|| (name, cleaning::variable(&value.to_string_lossy())))
        });
        Self(of_slurm.collect())
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.text(name)?.parse().ok()
    }

    /// What to ask about a mail that Slurm handed over at `time`. `None` unless the mail is about
    /// the end of a job that has run.
    pub fn question(&self, subject: &str, time: f64) -> Option<JobQuestion> {
        (self.text("SLURM_JOB_MAIL_TYPE")).filter(|kind| ["Ended", "Failed"].contains(kind))?;
        let id = self.number("SLURM_JOB_ID")?;
        // The server takes an empty owner for none.
        let owner = (self.text("SLURM_JOB_USER")).filter(|user| !user.trim().is_empty())?;
        let array = self.number("SLURM_ARRAY_JOB_ID");
        let whole_array = array.filter(|_| subject.starts_with(ARRAY_SUBJECT));
        // Any figures under the id of a job that was cancelled in the queue are an earlier job's.
        let never_ran = matches!(self.text("SLURM_JOB_NODELIST"), Some("" | "(null)"))
            && self.number("SLURM_JOB_RESTART_COUNT") == Some(0);
        let selection = match (whole_array, self.number("SLURM_HET_JOB_ID")) {
            (Some(array), _) => JobSelection::parse(&format!("{array}_*")).ok()?,
            _ if never_ran => return None,
            (None, Some(leader)) => JobSelection::parse(&leader.to_string()).ok()?,
            (None, None) => JobSelection::raw(id),
        };
        let element = (array.zip(self.number("SLURM_ARRAY_TASK_ID")))
            .filter(|_| whole_array.is_none())
            .map(|(array, index)| format!("{array}_{index}"));
        Some(JobQuestion {
            id_to_type: element.unwrap_or(selection.first_id().to_string()),
            state: (self.text("SLURM_JOB_STATE").map(String::from)).filter(|_| selection.is_raw()),
            selection,
            owner: Some(owner.into()),
            ended_by: Some(time),
        })
    }
}

/// One mail. `docs/reference/files.md` describes it as a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct SlurmNotice {
    /// When Slurm handed it over, in Unix seconds.
    pub(super) time: f64,
    pub(super) subject: String,
    pub(super) recipient: String,
    /// The start of what the user gave as the recipient, if that was not used.
    refused_recipient: Option<String>,
    pub(super) variables: SlurmVariables,
}

impl SlurmNotice {
    pub fn new(
        subject: &str,
        recipient: &str,
        variables: SlurmVariables,
        time: f64,
    ) -> Result<Self> {
        let accepted = cleaning::recipients(recipient);
        let refused_recipient = accepted.is_none().then(|| excerpt(recipient.as_bytes()));
        let user = || cleaning::recipients(variables.text("SLURM_JOB_USER")?);
        Ok(Self {
            time,
            subject: cleaning::subject(subject),
            recipient: accepted.or_else(user).context(
                "neither the recipient nor the job's user is a plain address or user name. Give the job another --mail-user",
            )?,
            refused_recipient,
            variables,
        })
    }

    pub(super) fn question(&self) -> Option<JobQuestion> {
        self.variables.question(&self.subject, self.time)
    }

    /// The mail's body, given what there is to say about the job.
    pub(super) fn body(&self, about_job: &str) -> String {
        let refusal = self.refused_recipient.as_deref().map(|recipient| {
            format!(
                "This mail goes to the job's user, because its --mail-user is not a list of plain addresses: {}\n\n",
                escaped(recipient)
            )
        });
        refusal.unwrap_or_default() + about_job
    }
}
