//! The ended jobs in files of records, which may be those of many nodes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::facts::{EarlierJobs, Facts, LONGEST_WAIT, OnNode, Used, add_up, sum};
use crate::query::{Failure, Result};
use crate::report::cost::GPU;
use crate::report::show;
use crate::store::record::{self, Record, Unreadable};

/// Files of records, and what was wrong with them.
struct Reading {
    place: String,
    sound: usize,
    damaged: usize,
}

/// `places` are files, or state folders. For each id, the latest job that had it.
pub fn latest_jobs(places: &[PathBuf], ids: &[u32]) -> Result<BTreeMap<u32, Facts>> {
    let mut by_id = BTreeMap::<u32, Vec<Record>>::new();
    let reading = Reading::of(places, &mut |id, record, _| {
        if ids.contains(&id) {
            by_id.entry(id).or_default().push(record);
        }
        Ok(())
    })?;
    let latest = |(id, records)| Some((id, reading.jobs(id, records).pop()?));
    let jobs = BTreeMap::from_iter(by_id.into_iter().filter_map(latest));
    (reading.damage().filter(|_| jobs.is_empty())).map_or(Ok(jobs), Err)
}

/// Every job, in the order of their ids. A job's records may be anywhere in the files, which may
/// be pipes, so they are copied to a temporary file and memory holds only where each one is.
pub fn all_jobs(places: &[PathBuf]) -> Result<impl Iterator<Item = Result<Facts>> + use<>> {
    let no_room = |error: io::Error| {
        Failure::new(
            format_args!("cannot sort the records in a temporary file: {error}"),
            "Set TMPDIR to a folder that has room for a copy of them, or give a job's id.",
        )
    };
    let mut copy = BufWriter::new(tempfile::tempfile().map_err(no_room)?);
    let (mut index, mut offset) = (Vec::<(u32, u32, u64)>::new(), 0);
    let reading = Reading::of(places, &mut |id, _, line| {
        index.push((id, line.len() as u32, offset));
        offset += line.len() as u64;
        copy.write_all(line).map_err(no_room)
    })?;
    if places.iter().all(|place| files(place).is_empty()) {
        return Err(Failure::new(
            format_args!("there is no records.jsonl in {}", reading.place),
            "It is made when a job first ends on the node, in the exporter's --state.dir.",
        ));
    }
    let copy = (copy.into_inner()).map_err(|error| no_room(error.into_error()))?;
    index.sort_unstable_by_key(|&(id, _, offset)| (id, offset));
    let mut entries = index.into_iter().peekable();
    let damage = reading.damage();
    let of_next_id = move || {
        let (id, mut records) = (entries.peek()?.0, Vec::new());
        while let Some((_, length, offset)) = entries.next_if(|entry| entry.0 == id) {
            let mut line = vec![0; length as usize];
            if let Err(error) = copy.read_exact_at(&mut line, offset) {
                return Some(vec![Err(no_room(error))]);
            }
            records.extend(record::read(&line));
        }
        let jobs = reading.jobs(id, records).into_iter();
        // Each of them is listed, so none is left out.
        Some(Vec::from_iter(jobs.map(|job| {
            Ok(Facts {
                earlier: None,
                ..job
            })
        })))
    };
    let mut jobs = std::iter::from_fn(of_next_id).flatten().peekable();
    (damage.filter(|_| jobs.peek().is_none())).map_or(Ok(jobs), Err)
}

fn files(place: &Path) -> Vec<PathBuf> {
    let mut files = match place.is_dir() {
        true => Vec::from(record::FILES.map(|name| place.join(name))),
        false => vec![place.into()],
    };
    files.retain(|file| file == place || file.try_exists().unwrap_or(true));
    files
}

type Keep<'a> = &'a mut dyn FnMut(u32, Record, &[u8]) -> Result<()>;

impl Reading {
    fn of(places: &[PathBuf], keep: Keep) -> Result<Self> {
        let mut reading = Self {
            place: show::some_of(places.iter().map(|place| place.to_string_lossy())),
            sound: 0,
            damaged: 0,
        };
        for file in places.iter().flat_map(|place| files(place)) {
            reading.add(&file, keep)?;
        }
        if reading.sound == 0 && reading.damaged > 0 {
            return Err(Failure::new(
                format_args!("no line of {} is a record", reading.place),
                "Give records.jsonl as jobwatt wrote it, or the state folder that holds it.",
            ));
        }
        Ok(reading)
    }

    /// For when no job was found, which would otherwise carry the warning.
    fn damage(&self) -> Option<Failure> {
        let lines = show::count(self.damaged, "damaged line");
        (self.damaged > 0).then(|| {
            Failure::new(
                format_args!("no such ended job is in {}, but it has {lines}", self.place),
                "Give records.jsonl as jobwatt wrote it, or the state folder that holds it.",
            )
        })
    }

    fn add(&mut self, path: &Path, keep: Keep) -> Result<()> {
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
                Ok(record) => {
                    self.sound += 1;
                    if let Some(id) = record.identity.job_id {
                        keep(id, record, &line)?;
                    }
                }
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

    /// The jobs that have had one id, oldest first.
    fn jobs(&self, id: u32, mut records: Vec<Record>) -> Vec<Facts> {
        let start = |record: &Record| record.identity.start_time;
        // One may have been written twice, and the first time cut off.
        records.sort_by(|a, b| {
            (start(a).total_cmp(&start(b)))
                .then_with(|| (&a.node, &a.identity.step_id).cmp(&(&b.node, &b.identity.step_id)))
                .then(b.end_time.total_cmp(&a.end_time))
        });
        records.dedup_by(|a, b| {
            (start(a), &a.node, &a.identity.step_id) == (start(b), &b.node, &b.identity.step_id)
        });
        let mut end = f64::MIN;
        let is_one_job = |earlier: &Record, later: &Record| {
            end = end.max(earlier.end_time);
            start(later) - end <= LONGEST_WAIT
        };
        let (mut jobs, mut earlier) = (Vec::new(), None);
        for records in records.chunk_by(is_one_job) {
            let job = Facts {
                earlier,
                ..self.job(id, records)
            };
            // A job whose steps alone have records is still running.
            if !job.nodes.is_empty() {
                jobs.push(job);
                earlier = Some(EarlierJobs {
                    count: jobs.len(),
                    latest_start: start(&records[0]),
                    latest_end: records.iter().map(|it| it.end_time).fold(0.0, f64::max),
                });
            }
        }
        jobs
    }

    fn job(&self, id: u32, records: &[Record]) -> Facts {
        let mut by_node = BTreeMap::<&str, Vec<&Record>>::new();
        for record in records {
            by_node.entry(&record.node).or_default().push(record);
        }
        let is_renumbered = |records: &[&Record]| {
            let runs = Vec::from_iter(records.iter().filter(|it| it.identity.step_id.is_none()));
            (runs.windows(2)).any(|pair| pair[1].run <= pair[0].run && !pair[0].cut_off)
        };
        let renumbered = by_node.iter().filter(|(_, records)| is_renumbered(records));
        let renumbered = Vec::from_iter(renumbered.map(|(name, _)| *name));
        let nodes =
            (by_node.into_iter()).map(|(name, records)| (name.to_owned(), on_node(&records)));
        let (open, ended): (BTreeMap<_, _>, _) = nodes.partition(|it| it.1.used.runs.is_empty());
        let warnings = [
            (!renumbered.is_empty()).then(|| {
                let nodes = show::some_of(renumbered);
                format!("These runs may be of different jobs with one id: the count of runs began again on {nodes}, as it also does after a reboot.")
            }),
            (self.damaged > 0).then(|| {
                let lines = show::count(self.damaged, "damaged line");
                format!("The records have {lines}, which may be a job's.")
            }),
            (!open.is_empty()).then(|| {
                let open = show::some_of(open.keys());
                format!("The job is left out on {open}, where only its steps have records: it may still be running there.")
            }),
        ];
        Facts {
            id,
            source: ("records", self.place.clone()),
            nodes: ended,
            warnings: warnings.into_iter().flatten().collect(),
            ..Facts::default()
        }
    }
}

/// The records are in the order of their starts.
fn on_node(records: &[&Record]) -> OnNode {
    let (mut node, mut parts) = (OnNode::default(), BTreeMap::<&str, Vec<Used>>::new());
    for record in records {
        let step = match &record.identity.step_id {
            Some(_) if record.folded => "other",
            Some(step) => step,
            None => {
                let cpus = f64::from(record.cpus);
                node.cpus = Some(cpus);
                node.allocated_cpu_seconds = sum(
                    node.allocated_cpu_seconds,
                    Some(cpus * record.elapsed_seconds),
                );
                node.is_cut_off |= record.cut_off;
                node.is_unconfined |= record.unconfined;
                node.estimated_seconds += record.estimated_seconds.unwrap_or(0.0);
                node.has_unsized_estimate |=
                    record.estimated && record.estimated_seconds.is_none() && !record.cut_off;
                ""
            }
        };
        parts.entry(step).or_default().push(used(record));
    }
    for (step, used) in parts {
        *node.part(step) = add_up(&used);
    }
    let elapsed = node.used.runs.iter().map(|run| run.1 - run.0).sum::<f64>();
    node.used.steady_elapsed = Some((elapsed, elapsed));
    node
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
        steady_elapsed: None,
    }
}
