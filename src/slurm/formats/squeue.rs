//! Chooses the `--format` that `squeue` is given, and parses the jobs that it then prints.
//!
//! Each field is followed by a separator. A job's name can hold any text, even a newline, so a job
//! ends at its last separator and not at the end of a line. `squeue --json` is not used, because it
//! has a hundred fields for each job, pending or not, and takes squeue far longer to make.

use memchr::memmem::Finder;

use super::fields;
use super::lists::{JobList, JobPhase};
use super::reader::AnswerReader;
use crate::model::{Entries, JobId, Problem, SlurmJob};
use crate::slurm::poll::JobLabels;
use crate::slurm::problems::{cut_short, garbled};

/// The format codes, in the order in which `add_job` takes their values. The last three are asked
/// for only if the `JobLabels` want them.
///
/// `%s` is the SLUID from Slurm 25.11 on. Older releases print other text for it, or the code
/// itself, and still succeed.
const CODES: [&str; 15] = [
    "%A", "%T", "%i", "%K", "%D", "%C", "%S", "%e", "%N", "%u", "%P", "%a", "%q", "%s", "%j",
];
/// The first field is a job id, so output with no separator in this many bytes is not a list of
/// jobs.
const MAX_FIRST_FIELD: usize = 80;

pub struct SqueueFormat {
    separator: Finder<'static>,
    labels: JobLabels,
}

impl SqueueFormat {
    /// The separator is random, so that no user can have put it in a job's name.
    pub fn new(labels: JobLabels) -> Self {
        let letters = std::iter::repeat_with(fastrand::uppercase).take(12);
        Self::with_separator(&format!("_{}_", String::from_iter(letters)), labels)
    }

    /// `separator` must not have a newline in it.
    pub fn with_separator(separator: &str, labels: JobLabels) -> Self {
        let separator = Finder::new(separator).into_owned();
        Self { separator, labels }
    }

    /// The indexes in [`CODES`] of the fields that are asked for.
    fn wanted_fields(&self) -> Vec<usize> {
        let is_wanted = |&index: &usize| match CODES[index] {
            "%q" | "%s" => self.labels.run_details,
            "%j" => self.labels.name,
            _ => true,
        };
        (0..CODES.len()).filter(is_wanted).collect()
    }

    /// Returns the value for `--format`.
    pub fn argument(&self) -> String {
        let separator = String::from_utf8_lossy(self.separator.needle());
        let codes = self.wanted_fields().into_iter().map(|index| CODES[index]);
        codes.flat_map(|code| [code, &separator]).collect()
    }

    pub fn parse(&self, mut answer: AnswerReader) -> Result<Entries<SlurmJob>, Problem> {
        let mut jobs = JobList::new(self.labels);
        let wanted = self.wanted_fields();
        // These are the fields of the job that is being read. The `current` one is not yet whole.
        let (mut values, mut current) = (<[Vec<u8>; CODES.len()]>::default(), 0);
        let mut line = Vec::new();
        while answer.read_line(&mut line)? {
            let mut rest = &line[..];
            while let Some(end) = self.separator.find(rest) {
                values[wanted[current]].extend_from_slice(&rest[..end]);
                rest = &rest[end + self.separator.needle().len()..];
                current += 1;
                if current == wanted.len() {
                    add_job(&mut jobs, values.each_ref().map(Vec::as_slice))?;
                    values.iter_mut().for_each(Vec::clear);
                    current = 0;
                    // The reader limits the size of each job's text, and counts from here.
                    answer.entry_size.reset();
                }
            }
            // Blank lines before a job are dropped.
            if current == 0 && values[0].is_empty() {
                rest = rest.trim_ascii_start();
            }
            values[wanted[current]].extend_from_slice(rest);
            if current == 0 && values[0].len() > MAX_FIRST_FIELD {
                return Err(not_jobs(&values[0]));
            }
        }
        match current {
            0 if values[0].is_empty() => jobs.finish(),
            0 => Err(not_jobs(&values[0])),
            _ => Err(cut_short()),
        }
    }
}

fn not_jobs(text: &[u8]) -> Problem {
    let start = fields::excerpt(text);
    garbled(format_args!("this is no list of jobs: {start:?}"))
}

fn add_job(jobs: &mut JobList, values: [&[u8]; CODES.len()]) -> Result<(), Problem> {
    // Cgroups are named by `raw_id`. Users know `shown_id`, which is `4_7` for an element of an
    // array and `4+1` for a component of a heterogeneous job.
    let [
        raw_id,
        state,
        shown_id,
        array_index,
        nodes,
        cpus,
        start,
        end,
        node_list,
        user,
        partition,
        account,
        qos,
        sluid,
        name,
    ] = values;
    let number = |value| fields::count(fields::integer(value));
    let text_or_empty = |value: &[u8]| match value {
        b"(null)" => String::new(),
        value => fields::text(value),
    };
    let state = str::from_utf8(state.trim_ascii()).ok();
    let Some((id, state)) = number(raw_id).zip(state.filter(|state| !state.is_empty())) else {
        jobs.count_unreadable();
        return Ok(());
    };
    let array_id = shown_id.split(|&b| b == b'_').next().and_then(number);
    let job = SlurmJob {
        user: text_or_empty(user),
        account: text_or_empty(account),
        partition: text_or_empty(partition),
        name: fields::text(name),
        qos: text_or_empty(qos),
        sluid: fields::sluid(sluid),
        node_list: fields::host_list(node_list).unwrap_or_default(),
        array: array_id.map(JobId).zip(number(array_index)),
        heterogeneous: fields::leader_and_index(shown_id, b'+'),
        nodes: number(nodes),
        cpus: number(cpus),
        start: fields::printed_time(start),
        end: fields::printed_time(end),
        outcome: fields::outcome(state.as_bytes()),
        ..SlurmJob::new(JobId(id))
    };
    let has_nodes = !text_or_empty(node_list).is_empty();
    jobs.add(job, JobPhase::from_word(state), has_nodes)
}
