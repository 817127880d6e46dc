//! A scrape, as a user's queries see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jobwatt::internals::{Accounts, NodeInfo, Selection, Snapshot, Status, Subject, scrape};

#[derive(Clone, Debug)]
pub struct Scrape {
    pub text: String,
    /// By name and labels, as written.
    pub series: BTreeMap<String, f64>,
}

pub fn snapshot(accounts: Accounts, sources: Vec<Status>) -> Snapshot {
    Snapshot {
        node: Arc::new(NodeInfo::default()),
        accounts,
        sources,
        limit_hits: Default::default(),
        sample_duration: Default::default(),
        withheld: None,
        process: None,
        push: None,
    }
}

impl Scrape {
    pub fn parse(text: String) -> Self {
        let mut series = BTreeMap::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').expect(line);
            let earlier = series.insert(name.to_owned(), value.parse().expect(line));
            assert!(earlier.is_none(), "served twice: {name}");
        }
        Self { text, series }
    }

    pub fn of(snapshot: &impl Subject) -> Self {
        let mut text = Vec::new();
        scrape::write(snapshot, &Selection::new(&[], None).unwrap(), &mut text).unwrap();
        Self::parse(String::from_utf8(text).unwrap())
    }

    /// A selector is a name without `jobwatt_`, then labels: `job_cpus job=42`. `job` and `step`
    /// are short for `slurm_job_id` and `slurm_step_id`.
    fn select(&self, selector: &str) -> impl Iterator<Item = (&String, &f64)> {
        let mut words = selector.split(' ');
        let name = words.next().unwrap().to_owned();
        let label = |word: &str| match word.split_once('=').expect(selector) {
            (name @ ("job" | "step"), value) => format!("slurm_{name}_id=\"{value}\""),
            (name, value) => format!("{name}=\"{value}\""),
        };
        let labels: Vec<_> = words.map(label).collect();
        self.series.iter().filter(move |(series, _)| {
            let family = series.split('{').next().unwrap();
            family.trim_start_matches("jobwatt_") == name
                && labels.iter().all(|l| series.contains(l))
        })
    }

    /// The sum of all that match, if any does.
    pub fn get(&self, selector: &str) -> Option<f64> {
        self.select(selector)
            .map(|(_, &value)| value)
            .reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn sum(&self, selector: &str) -> f64 {
        let Some(sum) = self.get(selector) else {
            panic!("no {selector} in:\n{}", self.text);
        };
        sum
    }

    pub fn count(&self, selector: &str) -> usize {
        self.select(selector).count()
    }

    /// The distinct values of a label, sorted as text.
    pub fn labels(&self, selector: &str, label: &str) -> Vec<String> {
        let value = |(series, _): (&String, _)| {
            let rest = series.split_once(&format!("{label}=\""))?.1;
            Some(rest.split('"').next()?.to_owned())
        };
        let mut values: Vec<_> = self.select(selector).filter_map(value).collect();
        values.sort();
        values.dedup();
        values
    }

    pub fn jobs(&self) -> Vec<String> {
        self.labels("job_cpus", "slurm_job_id")
    }

    pub fn steps(&self, job: u32) -> Vec<String> {
        self.labels(
            &format!("step_cpu_seconds_total job={job}"),
            "slurm_step_id",
        )
    }

    /// Exact, since each value is a whole number of microjoules.
    pub fn microjoules(&self, selector: &str) -> u64 {
        self.select(selector)
            .map(|(_, joules)| (joules * 1e6).round() as u64)
            .sum()
    }

    #[track_caller]
    pub fn assert_balanced(&self) {
        let of = |family: &str| self.microjoules(&family.replace('*', "gpu_energy_joules_total"));
        assert_eq!(of("node_*"), of("*"), "{}", self.text);
        assert!(
            of("step_*") <= of("job_*") && of("job_*") <= of("node_* consumer=jobs"),
            "{}",
            self.text
        );
        assert!(
            self.microjoules("job_platform_estimate_joules_total")
                <= self.microjoules("node_platform_estimate_joules_total consumer=jobs")
        );
        for domain in ["package", "dram"] {
            let of = |selector: &str| self.microjoules(&format!("{selector} domain={domain}"));
            assert_eq!(
                of("node_energy_joules_total"),
                of("rapl_energy_joules_total"),
                "{}",
                self.text
            );
            assert!(of("job_energy_joules_total") <= of("node_energy_joules_total consumer=jobs"));
            assert!(of("step_energy_joules_total") <= of("job_energy_joules_total"));
        }
    }
}
