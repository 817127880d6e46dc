//! Reading an exporter's scrape.

use std::collections::BTreeMap;

use super::http::Client;
use super::{Result, Series};

/// jobwatt's series, by name without `jobwatt_`.
#[derive(Debug, Default)]
pub struct Scrape(BTreeMap<String, Vec<Series>>);

impl Scrape {
    pub fn from_node(client: &Client) -> Result<Self> {
        let (status, body) = client.ask("/metrics", &[])?;
        if !status.is_success() {
            return Err(client.refusal(status, &body));
        }
        let scrape = Self::parse(&String::from_utf8_lossy(&body));
        let is_a_node = |name: &String| {
            ["node_", "job_", "source_"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        match scrape.0.keys().any(is_a_node) {
            true => Ok(scrape),
            false => Err(client.failure(
                "it is not a node's jobwatt",
                "Give the address of the exporter on a compute node, whose port is 10306 by default.",
            )),
        }
    }

    pub fn parse(text: &str) -> Self {
        let mut scrape = Self::default();
        for (name, series) in text.lines().filter_map(line) {
            scrape.0.entry(name.into()).or_default().push(series);
        }
        scrape
    }

    pub fn all(&self, metric: &str) -> &[Series] {
        self.0.get(metric).map_or(&[], Vec::as_slice)
    }

    pub fn find(&self, metric: &str, label: &str, value: &str) -> Option<&Series> {
        self.all(metric)
            .iter()
            .find(|series| series.label(label) == value)
    }
}

fn line(line: &str) -> Option<(&str, Series)> {
    let line = line.strip_prefix("jobwatt_")?;
    let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
    let mut labels = BTreeMap::new();
    while let Some(pair) = rest.strip_prefix(['{', ',']) {
        let (label, quoted) = pair.split_once("=\"")?;
        let (mut value, mut characters) = (String::new(), quoted.chars());
        loop {
            value.push(match characters.next()? {
                '"' => break,
                '\\' => characters.next().map(|c| if c == 'n' { '\n' } else { c })?,
                other => other,
            });
        }
        labels.insert(label.into(), value);
        rest = characters.as_str();
    }
    let value: f64 = rest
        .trim_start_matches('}')
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    let samples = vec![(0.0, value)];
    value
        .is_finite()
        .then_some((name, Series { labels, samples }))
}
