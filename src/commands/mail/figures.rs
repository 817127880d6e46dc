//! Decides whether the history's answer about a job is the final one, and puts it in words.
//!
//! Every line begins with a word of jobwatt's, so mailx can take none for a command.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::commands::job::{JobSummary, text};
use crate::query::JobSelection;

/// The time between two questions about one job.
pub(super) const ASKING_INTERVAL: Duration = Duration::from_secs(2);

const INCOMPLETE: &str = "INCOMPLETE: not all of this job's usage has been collected, so these figures may be too low.\n\n";

/// Asks the cluster role. `None` means that it does not have the job, or not yet.
pub trait AskForJob: Fn(&JobQuestion) -> Result<Option<JobSummary>, NoAnswer> {}

impl<F: Fn(&JobQuestion) -> Result<Option<JobSummary>, NoAnswer>> AskForJob for F {}

/// Each has the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    /// Such as for an array that is too large.
    #[error("{0}")]
    ForThisJob(String),
    /// The cluster role is down, or does not believe the caller.
    #[error("{0}")]
    ForAnyJob(String),
}

#[derive(Debug)]
pub struct JobQuestion {
    pub selection: JobSelection,
    /// Ids are reused, and another user's job must never be mailed.
    pub owner: Option<String>,
    /// What to give `jobwatt job` for the same jobs.
    pub(super) id_to_type: String,
    /// The state in Slurm's subject, if that is about one job.
    pub(super) state: Option<String>,
    /// Until the history has polled Slurm after this time, it may answer with an earlier run or job.
    pub(super) ended_by: Option<f64>,
}

pub(super) enum FiguresSoFar {
    Final(String),
    Incomplete(String),
    Missing,
}

impl JobQuestion {
    /// For a job that a person has named, whose end is not known.
    pub fn about(selection: JobSelection) -> Self {
        Self {
            id_to_type: selection.to_string(),
            selection,
            owner: None,
            state: None,
            ended_by: None,
        }
    }

    pub(super) fn is_covered_by_poll(&self, polled: Option<f64>) -> bool {
        (self.ended_by).is_none_or(|end| polled.is_some_and(|polled| polled > end))
    }

    pub(super) fn figures(&self, answer: Option<JobSummary>) -> FiguresSoFar {
        let has_figures =
            |job: &JobSummary| self.is_covered_by_poll(job.polled_time) && !job.nodes.is_empty();
        let Some(mut job) = answer.filter(has_figures) else {
            return FiguresSoFar::Missing;
        };
        job.state = self.state.clone().or(job.state);
        let text = format!(
            "{}\nThese figures are from jobwatt's history of this cluster. For more, run: jobwatt job {}\n",
            text::summary(&job),
            self.id_to_type
        );
        match job.is_final == Some(true) {
            true => FiguresSoFar::Final(text),
            false => FiguresSoFar::Incomplete(format!("{INCOMPLETE}{text}")),
        }
    }

    /// What a mail says instead of figures.
    pub(super) fn without_figures(&self) -> String {
        format!(
            "There were no figures for this job when this mail was sent. Later, try: jobwatt job {}\n",
            self.id_to_type
        )
    }
}

/// Returns the final summary, or after `wait` an incomplete one. It fails if there is neither.
pub fn wait_for_summary(
    question: &JobQuestion,
    wait: Duration,
    ask: impl AskForJob,
) -> Result<String> {
    let deadline = Instant::now() + wait;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match question.figures(ask(question)?) {
            FiguresSoFar::Final(text) => return Ok(text),
            _ if !left.is_zero() => std::thread::sleep(left.min(ASKING_INTERVAL)),
            FiguresSoFar::Incomplete(text) => return Ok(text),
            FiguresSoFar::Missing => bail!(
                "the history has no figures for job {}. Check the id, or raise --mail.wait",
                question.selection
            ),
        }
    }
}
