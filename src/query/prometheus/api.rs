//! Sends PromQL to Prometheus's query API, which other stores such as VictoriaMetrics have too, and
//! returns the series of each response. Queries are sent so that they cover the same time in each.
//!
//! A response may be partial, as when one of Thanos's stores is down. That is no error, but is
//! remembered, so that the command can warn of it once at the end.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::matchers::label_is;
use crate::model::text;
use crate::query::error::Result;
use crate::query::http::QueryClient;
use crate::query::series::TimeSeries;
use crate::query::time_range::TimeRange;

const WITHHELD_NOTICE: &str = "Because of Slurm's PrivateData, jobwatt has withheld jobs or their owners from Prometheus, which does not authenticate. Give both roles a --web.config.file and Prometheus its password, or give them --web.allow-anonymous.";

/// Each query is evaluated this many seconds late. A range in square brackets includes its first
/// millisecond in Prometheus 2, but not in Prometheus 3 or VictoriaMetrics. With the delay, a sample
/// on the whole second at which two ranges meet is in the earlier range alone, and no sample falls
/// between them. Prometheus 2 has a sample from the next millisecond in both, which changes neither
/// a least nor a greatest value. The fifth more than a millisecond is for stores that truncate.
const EVALUATION_DELAY: f64 = 0.0012;
/// VictoriaMetrics replaces a range query's points in the last 30 s with an earlier one, unless the
/// query goes on into the future. So this many seconds more are asked for, and then dropped.
const RANGE_QUERY_OVERRUN: i64 = 120;
/// A longer message is cut down to its cause.
const MAX_MESSAGE_BYTES: usize = 200;

pub struct Prometheus {
    client: QueryClient,
    /// The value of the label `cluster` that every query is limited to, if the user gave one.
    cluster: Option<String>,
    /// What Prometheus said about the responses that were partial.
    warnings: RefCell<BTreeSet<String>>,
}

impl Prometheus {
    pub fn new(client: QueryClient, cluster: Option<String>) -> Self {
        Self {
            client,
            cluster,
            warnings: RefCell::default(),
        }
    }

    pub fn url(&self) -> String {
        self.client.url.to_string()
    }

    /// A selector such as `jobwatt_job_cpus{slurm_job_id="7",cluster="west"}`. `metric` is given
    /// without `jobwatt_`, which is added unless it is one of the standard `process_*` metrics.
    /// Empty matchers are left out.
    pub fn selector(&self, metric: &str, matchers: &[&str]) -> String {
        let cluster = self.cluster.as_ref().map(|name| label_is("cluster", name));
        let all = matchers.iter().copied().chain(cluster.as_deref());
        let list = Vec::from_iter(all.filter(|matcher| !matcher.is_empty())).join(",");
        match metric.starts_with("process_") {
            true => format!("{metric}{{{list}}}"),
            false => format!("jobwatt_{metric}{{{list}}}"),
        }
    }

    /// Evaluates `query` at one time, in Unix seconds.
    pub fn instant_query(&self, query: &str, time: i64) -> Result<Vec<TimeSeries>> {
        self.request("query", query, &[("time", evaluation_time(time))])
    }

    /// Evaluates `query` every `step` seconds, from the start of `range` to its end.
    pub fn range_query(&self, query: &str, range: TimeRange, step: i64) -> Result<Vec<TimeSeries>> {
        let form = [
            ("start", evaluation_time(range.from)),
            (
                "end",
                evaluation_time(range.to + RANGE_QUERY_OVERRUN + step),
            ),
            ("step", step.to_string()),
        ];
        let mut all = self.request("query_range", query, &form)?;
        all.retain_mut(|series| {
            series
                .samples
                .iter_mut()
                .for_each(|(at, _)| *at = at.round());
            series.samples.retain(|&(at, _)| at <= range.to as f64);
            !series.samples.is_empty()
        });
        Ok(all)
    }

    /// Applies a function such as `max_over_time` to the metric's series that fit any of the
    /// matchers, with one query for each matcher.
    pub fn over_time(
        &self,
        function: &str,
        metric: &str,
        matchers: &[String],
        range: TimeRange,
    ) -> Result<Vec<TimeSeries>> {
        let mut all = Vec::new();
        for matcher in matchers {
            let selector = self.selector(metric, &[matcher]);
            let query = format!("{function}({selector}[{}])", range.as_promql());
            all.extend(self.instant_query(&query, range.to)?);
        }
        Ok(all)
    }

    /// The samples, as they were stored, of the metric's series that fit all of the matchers.
    pub fn raw_samples(
        &self,
        metric: &str,
        matchers: &[&str],
        range: TimeRange,
    ) -> Result<Vec<TimeSeries>> {
        let selector = self.selector(metric, matchers);
        let mut all =
            self.instant_query(&format!("{selector}[{}]", range.as_promql()), range.to)?;
        // Prometheus 2 adds a sample that belongs to the range before.
        all.retain_mut(|series| {
            (series.samples).retain(|&(at, _)| at > range.from as f64 + EVALUATION_DELAY);
            !series.samples.is_empty()
        });
        Ok(all)
    }

    /// If Slurm has `PrivateData`, jobwatt hides jobs from a scraper that has not authenticated. If
    /// that happened to Prometheus in `range`, returns a notice that says so, and what to do.
    pub fn withheld_notice(&self, range: TimeRange) -> Result<Option<String>> {
        let selector = self.selector("withheld_info", &[r#"data="jobs""#]);
        let query = format!(
            "count(max_over_time({selector}[{}]) > 0)",
            range.as_promql()
        );
        let was_withheld = !self.instant_query(&query, range.to)?.is_empty();
        Ok(was_withheld.then(|| WITHHELD_NOTICE.into()))
    }

    /// One warning for all responses so far that were partial.
    pub fn partial_warning(&self) -> Option<String> {
        let warnings = self.warnings.borrow();
        Some(format!(
            "Prometheus gave a partial answer, so figures may be too low: {:?}",
            warnings.first()?
        ))
    }

    /// The known reasons why nothing was found, to append to an error's message: `withheld_notice`,
    /// and a partial response. Each reason begins with ". ", and the last has no full stop.
    pub fn reasons_for_finding_nothing(&self, withheld_notice: Option<String>) -> String {
        let reasons = withheld_notice.into_iter().chain(self.partial_warning());
        (reasons.map(|reason| format!(". {}", reason.trim_end_matches('.')))).collect()
    }

    fn request(
        &self,
        route: &str,
        query: &str,
        times: &[(&str, String)],
    ) -> Result<Vec<TimeSeries>> {
        // Without `nocache`, VictoriaMetrics answers a query about the present as of 30 s ago, and
        // moves a range query's points to suit its cache. Prometheus ignores the parameter.
        let form = [times, &[("query", query.into()), ("nocache", "1".into())]].concat();
        let (status, body) = self.client.ask(&format!("/api/v1/{route}"), &form)?;
        match parse_response(&body) {
            Some(Ok(mut result)) if status.is_success() => {
                self.warnings.borrow_mut().extend(result.warnings);
                // Stores differ in which functions keep a metric's name, and in the order of series.
                for series in &mut result.series {
                    series.labels.remove("__name__");
                }
                result.series.sort_by(|a, b| a.labels.cmp(&b.labels));
                Ok(result.series)
            }
            Some(Err(error)) if !matches!(status.as_u16(), 401 | 403) => Err(self.client.failure(
                cause_in(&error),
                "If the query was too large or too slow, give a shorter --report.slice or --since, or raise the server's limit.",
            )),
            _ if status.is_success() => Err(self.client.failure(
                "its answer is not that of Prometheus's query API",
                "Give the address of Prometheus itself, not of Grafana or an exporter.",
            )),
            _ => Err(self.client.refusal(status, &body)),
        }
    }
}

fn evaluation_time(unix_seconds: i64) -> String {
    format!("{:.4}", unix_seconds as f64 + EVALUATION_DELAY)
}

/// VictoriaMetrics begins a message by quoting the query several times, with a colon after each.
/// The cause comes last, and names a `-search.*` flag if it is a limit.
fn cause_in(message: &str) -> &str {
    let up_to_flag = message.split("-search.").next().unwrap_or(message);
    match up_to_flag.rfind(": ") {
        Some(colon) if message.len() > MAX_MESSAGE_BYTES => &message[colon + 2..],
        _ => message,
    }
}

#[derive(Deserialize)]
struct ApiResponse {
    status: String,
    error: Option<String>,
    data: Option<ApiData>,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics sets this where the others give a warning.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct ApiData {
    result: Option<Vec<ApiSeries>>,
}

/// A series has either one sample, in `value`, or several, in `values`.
#[derive(Deserialize)]
struct ApiSeries {
    metric: BTreeMap<String, String>,
    value: Option<(f64, String)>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

pub struct QueryResult {
    pub series: Vec<TimeSeries>,
    /// Why series or samples may be missing.
    pub warnings: Vec<String>,
}

/// Returns `None` if the body is not a response of the query API, and `Some(Err(_))` with
/// Prometheus's own message if the query failed. Samples that are not finite are dropped.
pub fn parse_response(body: &[u8]) -> Option<std::result::Result<QueryResult, String>> {
    let response: ApiResponse = serde_json::from_slice(body).ok()?;
    if response.status != "success" {
        return response.error.map(Err);
    }
    let to_series = |series: ApiSeries| {
        let samples = series.values.into_iter().chain(series.value);
        let samples = samples.filter_map(|(time, value)| Some((time, value.parse().ok()?)));
        let samples = Vec::from_iter(samples.filter(|&(_, value): &(f64, f64)| value.is_finite()));
        (!samples.is_empty()).then_some(TimeSeries {
            labels: series.metric,
            samples,
        })
    };
    let series = response.data?.result.into_iter().flatten();
    // Remarks on a query's style come as warnings too, but do not mean that anything is missing.
    let warnings = (response.warnings.into_iter().flatten())
        .filter(|warning| !warning.starts_with("PromQL info"))
        .chain(response.is_partial.then(|| "a store did not answer".into()))
        // Each warning is cut down to one short line.
        .map(|warning| text::excerpt(warning.as_bytes()));
    Some(Ok(QueryResult {
        series: series.filter_map(to_series).collect(),
        warnings: warnings.collect(),
    }))
}
