//! The output of `squeue`, in a format of our own choosing.
//!
//! Its JSON has a hundred fields for each job, pending or not, and takes squeue far longer to make.

use memchr::memmem::Finder;

use super::entries::{JobLabels, Jobs, Phase};
use super::fields;
use super::stream::{Parser, garbled};
use crate::model::{Entries, JobId, Problem, SlurmJob};

/// `%A` is the raw job id, which cgroups are named by. `%i` is the id that users know, such as
/// `4_7` in an array and `4+1` in a heterogeneous job.
const FIELDS: [&str; 12] = [
    "%A", "%T", "%i", "%K", "%D", "%C", "%S", "%e", "%N", "%u", "%P", "%a",
];
const NAME_FIELD: &str = "%j";
/// Longer than any job id with its separator.
const MAX_FIRST_FIELD: usize = 80;

pub struct Output {
    separator: Finder<'static>,
    fields: usize,
    jobs: Jobs,
}

/// A job's name can hold any text, so the separator is one that nobody knew when it was named.
pub fn random_separator() -> String {
    let letters = std::iter::repeat_with(fastrand::uppercase).take(12);
    format!("_{}_", String::from_iter(letters))
}

impl Output {
    pub fn new(separator: &str, labels: JobLabels) -> Self {
        Self {
            separator: Finder::new(separator).into_owned(),
            fields: FIELDS.len() + usize::from(labels.name),
            jobs: Jobs::new(labels),
        }
    }

    /// The value for `--format`.
    pub fn format(&self) -> String {
        let separator = String::from_utf8_lossy(self.separator.needle());
        let fields = FIELDS.into_iter().chain([NAME_FIELD]).take(self.fields);
        fields.flat_map(|field| [field, &separator]).collect()
    }
}

impl Parser for Output {
    type Output = Entries<SlurmJob>;

    fn consume(&mut self, text: &[u8], last: bool) -> Result<usize, Problem> {
        let mut values: [&[u8]; FIELDS.len() + 1] = Default::default();
        let (mut used, mut field_start, mut count) = (0, 0, 0);
        for end in self.separator.find_iter(text) {
            values[count] = &text[field_start..end];
            field_start = end + self.separator.needle().len();
            count += 1;
            if count == self.fields {
                add_job(&mut self.jobs, values)?;
                (used, count) = (field_start, 0);
            }
        }
        let rest = text[used..].trim_ascii_start();
        if count == 0 && !rest.is_empty() && (last || rest.len() > MAX_FIRST_FIELD) {
            let rest = fields::excerpt(rest);
            return Err(garbled(format_args!("this is no list of jobs: {rest:?}")));
        }
        Ok(text.len() - rest.len())
    }

    fn finish(self) -> Result<Self::Output, Problem> {
        self.jobs.finish()
    }
}

fn add_job(jobs: &mut Jobs, values: [&[u8]; FIELDS.len() + 1]) -> Result<(), Problem> {
    let [
        id,
        state,
        shown_id,
        index,
        nodes,
        cpus,
        start,
        end,
        node_list,
        user,
        partition,
        account,
        name,
    ] = values;
    let number = |value| fields::count(fields::integer(value));
    let known = |value: &[u8]| match value {
        b"(null)" => String::new(),
        value => fields::text(value),
    };
    let state = str::from_utf8(state.trim_ascii()).ok();
    let Some((id, state)) = number(id).zip(state.filter(|state| !state.is_empty())) else {
        jobs.skip();
        return Ok(());
    };
    let whole = shown_id.split(|b| b"_+".contains(b)).next();
    let whole = whole.and_then(number).map(JobId);
    let offset = shown_id.split(|&b| b == b'+').nth(1).and_then(number);
    let job = SlurmJob {
        user: known(user),
        account: known(account),
        partition: known(partition),
        name: fields::text(name),
        array: whole.zip(number(index)),
        heterogeneous: whole.zip(offset),
        nodes: number(nodes),
        cpus: number(cpus),
        start: fields::printed_time(start),
        end: fields::printed_time(end),
        ..SlurmJob::new(JobId(id))
    };
    jobs.add(job, Phase::of(state), !known(node_list).is_empty())
}
