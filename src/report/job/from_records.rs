//! The ended jobs in files of records, which may be those of many nodes.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::facts::{Facts, Used, add_up};
use crate::query::{Failure, Result};
use crate::report::cost::GPU;
use crate::report::show;
use crate::store::record::{self, Record, Unreadable};

/// Node, job, step, and the bits of its start.
type Identity = (String, u32, Option<String>, u64);

#[derive(Default)]
struct Reading {
    records: HashMap<Identity, Record>,
    files: usize,
    sound: usize,
    damaged: usize,
}

/// `places` are files, or state folders. With an id, only that job is kept.
pub fn jobs(places: &[PathBuf], only: Option<u32>) -> Result<BTreeMap<u32, Facts>> {
    let mut reading = Reading::default();
    for place in places {
        let mut files = match place.is_dir() {
            true => Vec::from(record::FILES.map(|name| place.join(name))),
            false => vec![place.clone()],
        };
        files.retain(|file| file == place || file.try_exists().unwrap_or(true));
        for file in files {
            reading.add(&file, only)?;
            reading.files += 1;
        }
    }
    let place = show::some_of(places.iter().map(|place| place.to_string_lossy()));
    if reading.files == 0 && only.is_none() {
        return Err(Failure::new(
            format_args!("there is no records.jsonl in {place}"),
            "It is made when a job first ends on the node, in the exporter's --state.dir.",
        ));
    }
    if reading.sound == 0 && reading.damaged > 0 {
        return Err(Failure::new(
            format_args!("no line of {place} is a record"),
            "Give records.jsonl as jobwatt wrote it, or the state folder that holds it.",
        ));
    }
    let warning = (reading.damaged > 0).then(|| {
        let lines = show::count(reading.damaged, "damaged line");
        format!("The records have {lines}, which may be a job's.")
    });
    let mut records = Vec::from_iter(reading.records);
    records.sort_by(|a, b| a.0.cmp(&b.0));
    let mut jobs = BTreeMap::new();
    for ((node, id, step, _), record) in records {
        let facts = jobs.entry(id).or_insert_with(|| Facts {
            id,
            source: ("records", place.clone()),
            warnings: warning.iter().cloned().collect(),
            ..Facts::default()
        });
        let on_node = facts.nodes.entry(node).or_default();
        let total = match step {
            Some(_) if record.folded => on_node.steps.entry("other".into()).or_default(),
            Some(step) => on_node.steps.entry(step).or_default(),
            None => {
                on_node.cpus = Some(record.cpus.into());
                on_node.is_cut_off |= record.cut_off;
                &mut on_node.used
            }
        };
        *total = add_up([&*total, &used(&record)]);
    }
    // A job whose steps alone have records is still running.
    jobs.retain(|_, facts| {
        let open = facts.nodes.extract_if(.., |_, node| node.used.runs.is_empty());
        let open = show::some_of(open.map(|(name, _)| name));
        facts.warnings.extend((!open.is_empty()).then(|| {
            format!("The job is left out on {open}, where only its steps have records: it may still be running there.")
        }));
        !facts.nodes.is_empty()
    });
    Ok(jobs)
}

impl Reading {
    fn add(&mut self, path: &Path, only: Option<u32>) -> Result<()> {
        let unreadable = |error: io::Error| {
            Failure::new(
                format_args!("cannot read the records in {path:?}: {error}"),
                "Only root and the service can read a node's records. Others can give --prometheus.",
            )
        };
        let file = encoding_rs_io::DecodeReaderBytes::new(File::open(path).map_err(unreadable)?);
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        loop {
            line.clear();
            let length = (&mut reader)
                .take(record::MAX_LINE)
                .read_until(b'\n', &mut line);
            match length.map_err(unreadable)? as u64 {
                0 => return Ok(()),
                record::MAX_LINE if self.sound == 0 => {
                    self.damaged += 1;
                    return Ok(());
                }
                _ if line.trim_ascii().is_empty() => continue,
                _ => {}
            }
            match record::read(&line) {
                Ok(record) => self.keep(record, only),
                Err(Unreadable::Damaged) => self.damaged += 1,
                Err(Unreadable::Newer(version)) => {
                    return Err(Failure::new(
                        format_args!("{path:?} has records of version {version}"),
                        "Read them with the newer jobwatt that wrote them.",
                    ));
                }
            }
        }
    }

    /// One may have been written twice, and the first time cut off.
    fn keep(&mut self, record: Record, only: Option<u32>) {
        self.sound += 1;
        let known = &record.identity;
        if let Some(id) = known
            .job_id
            .filter(|&id| only.is_none_or(|only| only == id))
        {
            let identity = (
                record.node.clone(),
                id,
                known.step_id.clone(),
                known.start_time.to_bits(),
            );
            if (self.records.get(&identity))
                .is_none_or(|earlier| earlier.end_time < record.end_time)
            {
                self.records.insert(identity, record);
            }
        }
    }
}

fn used(record: &Record) -> Used {
    let (energy, start) = (&record.energy_joules, record.identity.start_time);
    let domains = [("package", &energy.package), ("dram", &energy.dram)].into_iter();
    let rapl = domains.filter_map(|(name, parts)| {
        Some((name.into(), parts.as_ref().map(|p| p.active + p.idle)?))
    });
    let (gpu, estimate) = (record.gpu.as_ref(), record.platform_estimate.as_ref());
    let beyond = [(GPU, gpu), ("platform", estimate)].into_iter();
    Used {
        joules: rapl
            .chain(gpu.and_then(|gpu| Some((GPU.into(), gpu.energy_joules?))))
            .collect(),
        estimate: estimate.and_then(|estimate| estimate.energy_joules),
        unmeasured: beyond
            .filter_map(|(name, meter)| Some((name.into(), meter?.unmeasured_seconds)))
            .collect(),
        cpu_seconds: (record.cpu_seconds.as_ref()).map(|modes| modes.user + modes.system),
        hertz: record.average_frequency_hertz,
        measured_seconds: Some(record.measured_seconds),
        runs: vec![(start, start + record.elapsed_seconds)],
    }
}
