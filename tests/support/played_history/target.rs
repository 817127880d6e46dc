//! Turns one exporter's snapshots into the samples that Prometheus stores when it scrapes them.
//! Times are in milliseconds.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;
use std::time::Instant;

use jobwatt::internals::{ExporterSnapshot, Published, catalogue, label_pairs};
use regex_lite::Regex;

use super::super::prometheus::Labels;
use super::super::remote_write::{STALE, WrittenSeries};
use super::phase;

pub struct ScrapeJob {
    pub name: &'static str,
    pub interval: i64,
    /// The names of the metrics to keep, if not all.
    pub kept_metrics: Option<Regex>,
    /// The label `cluster` that the exporters give their own series.
    pub cluster_name: Option<String>,
}

pub struct PlayedTarget {
    labels: Labels,
    pub is_listed: bool,
    next_scrape: i64,
    /// The series of the last scrape, each with the time of its last sample. The key is the
    /// metric's name and the labels' values.
    current: HashMap<String, (WrittenSeries, i64)>,
    /// The series that have got a stale marker since the samples were last taken.
    ended: Vec<WrittenSeries>,
}

impl PlayedTarget {
    pub fn new(job: &ScrapeJob, mut labels: Labels, now: i64) -> Self {
        labels.insert("job".into(), job.name.into());
        Self {
            next_scrape: now + phase(&labels["instance"], job.interval),
            labels,
            is_listed: true,
            current: HashMap::new(),
            ended: Vec::new(),
        }
    }

    /// Makes the scrapes that are due at `times`. They fail if there is no snapshot.
    pub fn scrape_during<S: ExporterSnapshot>(
        &mut self,
        times: &Range<i64>,
        job: &ScrapeJob,
        snapshot: Option<&S>,
    ) {
        while self.next_scrape < times.end {
            let time = self.next_scrape;
            self.next_scrape += job.interval;
            if self.is_listed && time >= times.start {
                self.scrape(time, job, snapshot);
            }
            for (_, (mut series, _)) in self.current.extract_if(|_, (_, last)| *last < time) {
                series.push(time, STALE);
                self.ended.push(series);
            }
        }
    }

    fn scrape<S: ExporterSnapshot>(&mut self, time: i64, job: &ScrapeJob, snapshot: Option<&S>) {
        let (began, series_before) = (Instant::now(), self.current.len());
        let (mut scraped, mut kept, mut key) = (0, 0, String::new());
        if let Some(snapshot) = snapshot {
            let published = Published::new(snapshot, None);
            for metric in catalogue::<S>() {
                let is_kept = (job.kept_metrics.as_ref()).is_none_or(|it| it.is_match(metric.name));
                metric.for_each_point(&published, |values, value| {
                    scraped += 1;
                    if !is_kept {
                        return;
                    }
                    kept += 1;
                    metric.name.clone_into(&mut key);
                    (values.iter()).for_each(|value| write!(key, "\0{value}").unwrap());
                    self.add(&key, time, value, || {
                        let names = Vec::from_iter(metric.label_names());
                        let names = names.iter().map(String::as_str);
                        label_pairs(names, values, job.cluster_name.as_deref())
                            .chain([("__name__", metric.name.into())])
                            .map(|(name, value)| (name.into(), value))
                            .collect()
                    });
                });
            }
        }
        let added = self.current.len() - series_before;
        for (name, value) in [
            ("up", u8::from(snapshot.is_some()).into()),
            ("scrape_duration_seconds", began.elapsed().as_secs_f64()),
            ("scrape_samples_scraped", scraped.into()),
            ("scrape_samples_post_metric_relabeling", kept.into()),
            ("scrape_series_added", added as f64),
        ] {
            self.add(name, time, value, || {
                [("__name__".into(), name.into())].into()
            });
        }
    }

    fn add(&mut self, key: &str, time: i64, value: f64, own_labels: impl FnOnce() -> Labels) {
        if let Some((series, last)) = self.current.get_mut(key) {
            series.push(time, value);
            *last = time;
            return;
        }
        // The target's labels win, because the shipped configuration drops the `exported_` ones.
        let mut labels = own_labels();
        labels.extend(self.labels.clone());
        let mut series = WrittenSeries::new(labels);
        series.push(time, value);
        self.current.insert(key.into(), (series, time));
    }

    /// Ended series come first, so that the samples of one that has come back are in order.
    pub fn take_samples(&mut self) -> impl Iterator<Item = WrittenSeries> {
        let current = self.current.values_mut();
        (self.ended.drain(..)).chain(current.filter_map(|(series, _)| series.take_samples()))
    }
}
