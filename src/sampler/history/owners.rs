//! Asks sacct about the runs that no poll of Slurm has seen, or has seen end.
//!
//! sacct succeeds and prints nothing when `PrivateData` hides the jobs from this user, and that
//! setting of slurmdbd's is apart from the controller's. So an empty answer is believed only if sacct
//! does show a job that a poll has listed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use super::{HistoryShared, SacctSettings, lock};
use crate::history::OwnerQuestion;
use crate::log_once::LogOnce;
use crate::model::{Listing, Micros, Problem, SlurmJob, UnixMicros};
use crate::probe::clock;
use crate::slurm::sacct;

/// slurmdbd should have heard of a job this long after its start.
const ACCOUNTING_LAG: Micros = Micros::from_secs(60);
/// After failures, the time between questions doubles up to this many intervals.
const MAX_BACK_OFF_FACTOR: u32 = 32;

/// What the polls have shown about whether this user can see jobs.
#[derive(Clone, Default)]
pub struct PolledJobs {
    has_polled: bool,
    /// The last poll at which jobs seemed to be hidden, unless one has been listed since.
    hidden_at: Option<UnixMicros>,
    /// A recent job that sacct should know.
    pub known_job: Option<SlurmJob>,
}

impl PolledJobs {
    pub fn update(&mut self, listing: &Listing, sees_no_jobs: bool) {
        let jobs = &listing.jobs.read;
        // While no node is allocated, hidden jobs look like no jobs. So they count as hidden until
        // one is listed. One that had ended by then may only be remembered from an earlier poll.
        let is_listed_after = |at| jobs.iter().any(|job| job.end.is_none_or(|end| end > at));
        self.hidden_at = match sees_no_jobs {
            true => Some(listing.at),
            false => self.hidden_at.filter(|&at| !is_listed_after(at)),
        };
        self.has_polled = true;
        let is_settled =
            |job: &&SlurmJob| (job.start).is_some_and(|at| listing.at.since(at) >= ACCOUNTING_LAG);
        if let Some(job) = jobs.iter().filter(is_settled).max_by_key(|job| job.start) {
            self.known_job = Some(job.clone());
        }
    }

    pub fn are_hidden(&self) -> bool {
        self.hidden_at.is_some()
    }
}

pub async fn fill_in(shared: Arc<HistoryShared>, settings: SacctSettings) {
    let (mut log, mut back_off_factor) = (LogOnce::default(), 1);
    let mut pause = settings.interval;
    loop {
        sleep(std::mem::replace(&mut pause, settings.interval)).await;
        let polled = lock(&shared.polled_jobs).clone();
        if !polled.has_polled || (settings.may_be_foreign && polled.known_job.is_none()) {
            continue;
        }
        let Some(question) = shared.inbox.owner_question().await else {
            continue;
        };
        let asked = clock::now();
        let answer = ask(&question, &polled, settings).await;
        lock(&shared.health).sacct = Some(answer.as_ref().map(drop).map_err(Problem::clone));
        match answer {
            Ok(runs) => {
                back_off_factor = 1;
                if log.has_ended() {
                    info!("sacct works again");
                }
                _ = shared.inbox.add_accounted(question, runs, asked.wall).await;
                // After an outage many questions are due. slurmdbd is left alone for as long as
                // this one took.
                pause = (clock::since_boot() - asked.boot).into();
            }
            Err(problem) => {
                back_off_factor = (2 * back_off_factor).min(MAX_BACK_OFF_FACTOR);
                pause *= back_off_factor;
                if log.is_due(problem.remedy) {
                    warn!("runs that no poll has seen get no owner: {problem}");
                }
            }
        }
    }
}

async fn ask(
    question: &OwnerQuestion,
    polled: &PolledJobs,
    settings: SacctSettings,
) -> Result<Vec<SlurmJob>, Problem> {
    let span = question.from..=question.to;
    let runs = sacct::runs(&question.job_ids, span, settings.timeout).await?;
    if runs.is_empty() && polled.are_hidden() {
        return Err(hides_jobs(
            "sacct shows no jobs, and neither does the controller".into(),
        ));
    }
    if let Some(job) = &polled.known_job
        && (runs.is_empty() || settings.may_be_foreign)
        && !is_shown(job, settings.timeout).await?
    {
        let cause = format!(
            "sacct does not show job {}, which a poll has listed",
            job.id
        );
        return Err(hides_jobs(cause));
    }
    Ok(runs)
}

pub async fn is_shown(job: &SlurmJob, timeout: Duration) -> Result<bool, Problem> {
    let span = job.start.unwrap_or_default()..=clock::now().wall;
    let runs = sacct::runs(&[job.id], span, timeout).await?;
    // One of the two may differ: a user may be given as a number, and a start is set anew once the
    // nodes have powered up.
    let is_same =
        |run: &SlurmJob| run.id == job.id && (run.start == job.start || run.user == job.user);
    Ok(runs.iter().any(is_same))
}

fn hides_jobs(cause: String) -> Problem {
    Problem::new(
        cause,
        "If slurmdbd.conf has PrivateData=jobs, make the cluster role's user a Slurm operator. Check that this machine's slurm.conf is this cluster's.",
    )
}
