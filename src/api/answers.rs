//! Reads the history for one caller, and makes the same answers that the commands make from the file.
//! These functions wait for the disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hyper::StatusCode;
use tracing::warn;

use super::limits::{LONGEST_READING, MOST_JOBS};
use super::prices::CostTerms;
use super::query::{ApiQuery, chosen, items};
use super::refusal::ApiRefusal;
use crate::commands::bill::{self, Bill, period};
use crate::commands::job::JobSummary;
use crate::commands::job::list::{DEFAULT_LINES, JobListOptions, JobOverview};
use crate::history::HistoryError;
use crate::model::{AccessRules, VisibleJobs};
use crate::probe::clock;
use crate::query::history::{HistoryFiles, HistoryRefusal, ReadingLimits};
use crate::query::{Grouping, JobSelection, JobSource, PeriodRequest, PeriodSource, TimeRange};

/// A request whose caller has been identified.
pub struct UserRequest {
    pub user: String,
    pub query: ApiQuery,
    pub rules: Arc<AccessRules>,
    pub history_file: PathBuf,
    pub site_terms: Arc<CostTerms>,
}

impl UserRequest {
    fn history(&self, visible: Option<VisibleJobs>) -> HistoryFiles {
        HistoryFiles {
            paths: vec![self.history_file.clone()],
            cluster: self.query.cluster.clone(),
            limits: ReadingLimits {
                visible,
                hides_nodes: self.rules.hides_nodes_from(&self.user),
                most_jobs: Some(MOST_JOBS),
                deadline: Some(Instant::now() + LONGEST_READING),
                location: Some("the cluster role"),
            },
        }
    }

    pub fn job(&self) -> Result<JobSummary, ApiRefusal> {
        let id = self.query.id.as_deref().unwrap_or_default();
        let mut selection = JobSelection::parse(id).map_err(ApiRefusal::bad_request)?;
        if self.query.raw == Some(true) {
            let id = id
                .trim()
                .parse()
                .map_err(|_| ApiRefusal::bad_request("with raw, give one number as the id"))?;
            selection = JobSelection::raw(id);
        }
        let only_of = |user: &str| VisibleJobs {
            user: user.into(),
            ..VisibleJobs::default()
        };
        let visible = match (self.rules.visible_jobs(&self.user), &self.query.owner) {
            (visible, None) => visible,
            (Some(visible), Some(owner)) if visible.user != *owner => {
                return Err(ApiRefusal::bad_request(
                    "only a user who sees all jobs can give another as the owner",
                ));
            }
            (_, Some(owner)) => Some(only_of(owner)),
        };
        let (assumptions, rates) = self.query.cost_terms(&self.site_terms)?;
        let found = self
            .history(visible)
            .find_jobs(&selection)
            .map_err(refusal)?;
        JobSummary::of_selection(found, &selection, &assumptions, &rates)
            .map_err(ApiRefusal::bad_request)
    }

    pub fn jobs(&self) -> Result<JobOverview, ApiRefusal> {
        let (query, (from, to)) = (&self.query, self.query.times()?);
        let most_lines = query.limit.unwrap_or(DEFAULT_LINES);
        if !(1..=MOST_JOBS.with_a_line).contains(&most_lines) {
            let most = MOST_JOBS.with_a_line;
            return Err(ApiRefusal::bad_request(format_args!(
                "give a limit from 1 to {most}"
            )));
        }
        let mut filter = query.filter();
        // A user who has never run a job, and whose name is added here, has mistyped nothing.
        let checks_names = !filter.is_empty();
        if filter.users.is_empty() && filter.accounts.is_empty() && query.all_users != Some(true) {
            filter.users.push(self.user.clone());
        }
        let options = JobListOptions {
            period: period::of_job_list(from, to, now()).map_err(ApiRefusal::bad_request)?,
            filter,
            checks_names,
            folds_arrays: query.expand_arrays != Some(true),
            order: chosen("sort", query.sort.as_deref().unwrap_or("start"))?,
            most_lines,
        };
        let (assumptions, rates) = query.cost_terms(&self.site_terms)?;
        let history = self.history(self.rules.visible_jobs(&self.user));
        JobOverview::read(&history, options, &assumptions, &rates).map_err(refusal)
    }

    pub fn report(&self) -> Result<Bill, ApiRefusal> {
        let (query, (from, to), now) = (&self.query, self.query.times()?, now());
        let asked = period::of_report(from, to, now).map_err(ApiRefusal::bad_request)?;
        let mut by = items(&query.by)
            .map(|word| chosen("by", word))
            .collect::<Result<Vec<_>, _>>()?;
        by.extend(by.is_empty().then_some(Grouping::Account));
        bill::check_groupings(&by).map_err(ApiRefusal::bad_request)?;
        let (assumptions, rates) = query.cost_terms(&self.site_terms)?;
        let visible = self.rules.visible_usage(&self.user);
        // A share of the overhead says how much all other jobs used at that time.
        if visible.is_some() && query.spread_overhead == Some(true) {
            return Err(ApiRefusal::bad_request(
                "only a user who sees all jobs can spread the overhead. Leave that out, or ask for a period that was closed with it",
            ));
        }
        let request = PeriodRequest {
            by,
            filter: query.filter(),
            order: query
                .sort
                .as_deref()
                .map(|word| chosen("sort", word))
                .transpose()?,
            spread_overhead: query.spread_overhead == Some(true),
            assumptions,
            rates,
            has_site_assumptions: !query.has_cost_terms(),
            period: TimeRange {
                to: asked.to.min(now),
                ..asked
            },
            now,
            whole_node: query.whole_node == Some(true),
        };
        let history = self.history(visible);
        let usage = history
            .period_usage(&request, &mut |_, _| {})
            .map_err(refusal)?;
        Ok(bill::make(usage, &request))
    }
}

fn now() -> i64 {
    clock::now().wall.seconds() as i64
}

fn refusal(error: anyhow::Error) -> ApiRefusal {
    if error
        .downcast_ref()
        .is_some_and(HistoryError::is_past_deadline)
    {
        let why = "that takes too long to read. Ask for a shorter time or fewer jobs, or run the command with --history.file";
        return ApiRefusal::new(StatusCode::UNPROCESSABLE_ENTITY, why);
    }
    if error.is::<HistoryError>() {
        warn!("cannot answer a user: {error}");
        return ApiRefusal::unavailable(
            "the cluster role cannot read its history. Its log tells the administrator why",
        );
    }
    match error.downcast_ref() {
        // This is the same whether the job is another's or nobody's.
        Some(HistoryRefusal::NoSuchJob { selection, .. }) => ApiRefusal::new(
            StatusCode::NOT_FOUND,
            format_args!(
                "there is no job {selection} that you may see. A job appears within a minute of its start"
            ),
        ),
        Some(HistoryRefusal::TooManyJobs(_)) => {
            ApiRefusal::new(StatusCode::UNPROCESSABLE_ENTITY, error)
        }
        None => ApiRefusal::bad_request(error),
    }
}
