//! Prometheus's query API, which Thanos, Mimir and VictoriaMetrics have too.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::Deserialize;

use super::http::Client;
use super::{Failure, Result, Series};
use crate::model::text;

/// Label values in one matcher.
const BATCH: usize = 500;

/// After `from`, up to and with `to`, in Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub from: i64,
    pub to: i64,
}

impl Span {
    pub fn before(to: i64, seconds: i64) -> Self {
        Self {
            from: (to - seconds).max(0),
            to,
        }
    }

    pub fn widened(self, seconds: i64) -> Self {
        Self::before(self.to + seconds, self.to - self.from + 2 * seconds)
    }

    /// For brackets. Prometheus 2 would take a sample at `from` too, and count it in two spans.
    pub fn range(self) -> String {
        format!("{}ms", ((self.to - self.from) * 1_000 - 1).max(1))
    }
}

/// A sample's time as it is stored, by which the series of one scrape are joined.
pub fn millis(seconds: f64) -> i64 {
    (seconds * 1e3).round() as i64
}

/// A matcher for a label to be exactly this text.
pub fn is(label: &str, value: &str) -> String {
    format!("{label}={}", quoted(value))
}

/// Matchers that together take a label that is any of these texts.
pub fn is_any<'a>(label: &str, values: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let literal = |value: &str| {
        let escape = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\');
        String::from_iter(value.chars().flat_map(|c| escape(c).into_iter().chain([c])))
    };
    let values = Vec::from_iter(BTreeSet::from_iter(values).into_iter().map(literal));
    let matcher = |batch: &[String]| format!("{label}=~{}", quoted(&batch.join("|")));
    values.chunks(BATCH).map(matcher).collect()
}

/// JSON's escapes are all PromQL's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub struct Prometheus {
    pub client: Client,
    pub cluster: Option<String>,
    /// Why answers may lack something.
    warnings: RefCell<BTreeSet<String>>,
}

impl Prometheus {
    pub fn new(client: Client, cluster: Option<String>) -> Self {
        Self {
            client,
            cluster,
            warnings: RefCell::default(),
        }
    }

    /// `metric` is without its `jobwatt_`, which the standard `process_*` do not have.
    pub fn select(&self, metric: &str, matchers: &[&str]) -> String {
        let cluster = self.cluster.as_ref().map(|name| is("cluster", name));
        let all = matchers.iter().copied().chain(cluster.as_deref());
        let list =
            all.filter(|matcher| !matcher.is_empty())
                .fold(String::new(), |mut list, matcher| {
                    _ = write!(list, "{}{matcher}", if list.is_empty() { "" } else { "," });
                    list
                });
        let prefix = if metric.starts_with("process_") {
            ""
        } else {
            "jobwatt_"
        };
        format!("{prefix}{metric}{{{list}}}")
    }

    pub fn at(&self, query: &str, time: i64) -> Result<Vec<Series>> {
        self.ask(
            "query",
            &[("query", query.into()), ("time", time.to_string())],
        )
    }

    /// A function such as `max_over_time`, of a selection in a span.
    pub fn over(&self, function: &str, selection: &str, span: Span) -> Result<Vec<Series>> {
        self.at(
            &format!("{function}({selection}[{}])", span.range()),
            span.to,
        )
    }

    /// The same for a metric's series that fit any of the matchers.
    pub fn over_each(
        &self,
        function: &str,
        metric: &str,
        matchers: &[String],
        span: Span,
    ) -> Result<Vec<Series>> {
        let mut all = Vec::new();
        for matcher in matchers {
            all.extend(self.over(function, &self.select(metric, &[matcher]), span)?);
        }
        Ok(all)
    }

    /// Why jobs are missing, if a role hid them from Prometheus in that span.
    pub fn withheld(&self, span: Span) -> Result<Option<String>> {
        let selection = self.select("withheld_info", &[r#"data="jobs""#]);
        let query = format!("count(max_over_time({selection}[{}]) > 0)", span.range());
        Ok((!self.at(&query, span.to)?.is_empty()).then(|| {
            "Because of Slurm's PrivateData, jobwatt has withheld jobs or their owners from Prometheus, which does not authenticate. Give both roles a --web.config.file and Prometheus its password, or give them --web.allow-anonymous.".into()
        }))
    }

    /// The samples as they were stored.
    pub fn samples(&self, selection: &str, span: Span) -> Result<Vec<Series>> {
        self.at(&format!("{selection}[{}]", span.range()), span.to)
    }

    pub fn every(&self, step: i64, query: &str, span: Span) -> Result<Vec<Series>> {
        let numbers = [("start", span.from), ("end", span.to), ("step", step)];
        let numbers = numbers.map(|(name, value)| (name, value.to_string()));
        self.ask(
            "query_range",
            &[&numbers[..], &[("query", query.into())]].concat(),
        )
    }

    /// One warning for all answers that were partial.
    pub fn warning(&self) -> Option<String> {
        let warnings = self.warnings.borrow();
        Some(format!(
            "Prometheus gave a partial answer, so figures may be too low: {:?}",
            warnings.first()?
        ))
    }

    fn ask(&self, route: &str, form: &[(&str, String)]) -> Result<Vec<Series>> {
        let (status, body) = self.client.ask(&format!("/api/v1/{route}"), form)?;
        match parse(&body) {
            Some(Ok((series, warnings))) if status.is_success() => {
                self.warnings.borrow_mut().extend(warnings);
                Ok(series)
            }
            Some(Err(error)) if !matches!(status.as_u16(), 401 | 403) => Err(self.client.failure(
                &error,
                "If the query was too large or too slow, give a shorter --report.slice or --since.",
            )),
            _ if status.is_success() => Err(self.client.failure(
                "its answer is not that of Prometheus's query API",
                "Give the address of Prometheus itself, not of Grafana or an exporter.",
            )),
            _ => Err(self.client.refusal(status, &body)),
        }
    }
}

/// The values of the label `cluster` that were met, since jobs and nodes of different clusters have
/// the same names. One of the two roles may have a name while the other has none.
#[derive(Debug, Default)]
pub struct Clusters {
    pub of_nodes: BTreeSet<String>,
    pub of_controllers: BTreeSet<String>,
}

impl Clusters {
    /// Its name, if it has one.
    pub fn only_one(&self) -> Result<Option<String>> {
        let all = Vec::from_iter(self.of_nodes.union(&self.of_controllers).take(10));
        let named = Vec::from_iter(all.iter().filter(|name| !name.is_empty()));
        match self
            .of_nodes
            .len()
            .max(self.of_controllers.len())
            .max(named.len())
        {
            0 | 1 => Ok(named.first().map(|name| name.to_string())),
            _ => Err(Failure::new(
                format_args!("Prometheus has answers from several clusters, {all:?}"),
                "Choose one with --cluster.name. For the one without a name, give --cluster.name=''.",
            )),
        }
    }
}

#[derive(Deserialize)]
struct Answer {
    status: String,
    error: Option<String>,
    data: Option<Data>,
    warnings: Option<Vec<String>>,
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data {
    result: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    metric: BTreeMap<String, String>,
    value: Option<(f64, String)>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

type SeriesAndWarnings = (Vec<Series>, Vec<String>);

/// An error is Prometheus's own. `None` if it is not an answer at all.
pub fn parse(body: &[u8]) -> Option<std::result::Result<SeriesAndWarnings, String>> {
    let answer: Answer = serde_json::from_slice(body).ok()?;
    if answer.status != "success" {
        return answer.error.map(Err);
    }
    let series = |entry: Entry| {
        let samples = entry.values.into_iter().chain(entry.value);
        let samples = samples.filter_map(|(time, value)| Some((time, value.parse().ok()?)));
        let samples = Vec::from_iter(samples.filter(|&(_, value): &(f64, f64)| value.is_finite()));
        (!samples.is_empty()).then_some(Series {
            labels: entry.metric,
            samples,
        })
    };
    let series = answer.data?.result.into_iter().flatten().filter_map(series);
    let warnings = answer.warnings.into_iter().flatten();
    // Remarks on a query's style come this way too.
    let warnings = warnings.filter(|warning| !warning.starts_with("PromQL info"));
    let warnings = warnings.chain(answer.is_partial.then(|| "a store did not answer".into()));
    let warnings = warnings.map(|warning| text::excerpt(warning.as_bytes()));
    Some(Ok((series.collect(), warnings.collect())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_query() {
        assert_eq!(is("a", "\"} or x{\\\n"), r#"a="\"} or x{\\\n""#);
        assert_eq!(
            is_any("a", ["n.1", "[::1]|"]),
            [r#"a=~"\\[::1\\]\\||n\\.1""#]
        );
    }
}
