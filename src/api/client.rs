//! Asks the cluster role's API as the user who runs this process, for `--server`.
//!
//! MUNGE does not prove the server, so an answer is read into the commands' own types and printed by
//! their own code, which escapes all text.

use anyhow::{Context, Result};
use hyper::StatusCode;
use serde::de::DeserializeOwned;

use super::munge::{self, Munge};
use super::query::{ApiQuery, ApiRoute};
use super::refusal::{ApiRefusal, RefusalBody};
use crate::commands::bill::Bill;
use crate::commands::job::JobSummary;
use crate::commands::job::list::JobOverview;
use crate::model::readable::escaped;
use crate::query::http::QueryClient;
use crate::query::{JobSelection, QueryError};

const SOURCE: &str = "server";

pub struct ApiClient {
    pub http: QueryClient,
    pub munge: Munge,
}

impl ApiClient {
    pub fn job(&self, selection: &JobSelection, query: ApiQuery) -> Result<JobSummary> {
        let query = ApiQuery {
            id: Some(selection.to_string()),
            raw: selection.is_raw().then_some(true),
            ..query
        };
        let job: JobSummary = self.ask(ApiRoute::Job, &query)?;
        Ok(JobSummary {
            source: SOURCE.into(),
            location: self.location(),
            ..job
        })
    }

    pub fn jobs(&self, query: &ApiQuery) -> Result<JobOverview> {
        let list: JobOverview = self.ask(ApiRoute::Jobs, query)?;
        Ok(JobOverview {
            source: SOURCE.into(),
            location: self.location(),
            ..list
        })
    }

    pub fn report(&self, query: &ApiQuery) -> Result<Bill> {
        let bill = self.ask::<Bill>(ApiRoute::Report, query)?.completed();
        let bill =
            bill.with_context(|| self.not_understood("its keys or times are not a report's"))?;
        Ok(Bill {
            source: SOURCE.into(),
            location: self.location(),
            ..bill
        })
    }

    fn location(&self) -> String {
        self.http.url.to_string()
    }

    /// If the server has refused, the error is an [`ApiRefusal`].
    fn ask<T: DeserializeOwned>(&self, route: ApiRoute, query: &ApiQuery) -> Result<T> {
        let target = query.target(route);
        let payload = munge::payload(&self.http.url.origin(), &target);
        let authorization = async {
            let credential = self.munge.encode(&payload, self.http.timeout).await;
            let credential = credential.map_err(|problem| {
                QueryError::new(
                    format_args!("cannot prove who you are: {}", problem.cause),
                    problem.remedy,
                )
            })?;
            Ok(format!("{} {credential}", munge::SCHEME))
        };
        let (status, body) = self.http.get_with(&target, authorization)?;
        if status == StatusCode::OK {
            return Ok(serde_json::from_slice(&body)
                .map_err(|error| self.not_understood(&error.to_string()))?);
        }
        match serde_json::from_slice::<RefusalBody>(&body) {
            Ok(RefusalBody { error }) => Err(ApiRefusal::new(status, escaped(&error)).into()),
            Err(_) => Err((self.http).failure(
                &format!("it answers {status}, and not as jobwatt's API does"),
                "Check the URL's scheme, port and path. The cluster role must keep a history, and not have --api.disable.",
            ).into()),
        }
    }

    fn not_understood(&self, why: &str) -> QueryError {
        let remedy = "Check the URL, and that both machines have the same release of jobwatt.";
        self.http
            .failure(&format!("its answer makes no sense: {why}"), remedy)
    }
}
