//! The job whose rows are being read. sacct lists a job's rows together.

use super::cells::Doubt;
use super::columns::Field;
use super::results::Results;
use super::row::{Kind, Row};
use super::{cpu_time, energy, frequency, power};

/// A job with more rows is checked in parts, so that memory stays flat.
const MAX_ROWS: usize = 50_000;

#[derive(Default)]
pub struct Job {
    id: Vec<u8>,
    /// Which of the rows that a run has only once have been read.
    seen: Vec<Kind>,
    rows_in_part: usize,
    /// The most that any row for the whole job gives.
    cpus: Option<f64>,
    cpu_time: cpu_time::Sums,
    clocks: frequency::Clocks,
    energy: energy::Readings,
}

impl Job {
    /// Settles what a row's id leaves open, by the rows before it.
    pub fn place(&self, row: &mut Row, may_hide_step_zero: bool) {
        if row.kind == Kind::Job && self.has(row) {
            // Only steps have tasks. A spreadsheet saves step 123.0 as 123.
            if row.tasks.is_some() {
                row.kind = Kind::Numbered(Some(0));
            } else if may_hide_step_zero {
                row.kind = Kind::Other;
                row.doubt.get_or_insert((Field::JobId, Doubt::Ambiguous));
            }
        }
        let has_energy = row.joules.is_some_and(|joules| !joules.is_zero());
        let has_cpu_time = row.cpu_time().is_some_and(|time| !time.is_zero());
        let is_in_a_sum = self.may_have(row) && self.seen.contains(&Kind::Job);
        if row.job.ends_with(b"+") && (has_energy || has_cpu_time && !is_in_a_sum) {
            row.doubt.get_or_insert((Field::JobId, Doubt::Cut));
        }
    }

    pub fn take(&mut self, row: &Row, max_watts: f64, results: &mut Results) {
        // A second row of such a kind belongs to another run of the job.
        if !self.may_have(row) || self.seen.contains(&row.kind) {
            self.finish(results);
            row.job.clone_into(&mut self.id);
        } else if self.rows_in_part >= MAX_ROWS {
            self.energy.check_part(results);
            self.clocks.check(results);
            results.settle();
            self.rows_in_part = 0;
        }
        self.rows_in_part += 1;
        let is_for_whole_job = matches!(row.kind, Kind::Job | Kind::Batch | Kind::Extern);
        if is_for_whole_job {
            self.seen.push(row.kind);
        }
        if is_for_whole_job || row.job.ends_with(b"+") {
            self.cpus = self.cpus.into_iter().chain(row.cpus).reduce(f64::max);
        }

        let of_cpu_time = cpu_time::check(row, self.cpus);
        self.cpu_time.add(row, of_cpu_time.as_ref());
        results.findings.extend(of_cpu_time);
        self.clocks.add(row, results);
        let of_power = power::check(row, max_watts);
        self.energy.add(row, of_power.is_none());
        results.findings.extend(of_power);
    }

    /// A row that could not be read may have been one of this job's steps.
    pub fn miss_a_row(&mut self) {
        self.cpu_time.miss_a_row();
    }

    pub fn finish(&mut self, results: &mut Results) {
        std::mem::take(&mut self.cpu_time).check(results);
        self.clocks.check(results);
        std::mem::take(&mut self.energy).check(results);
        results.settle();
        self.id.clear();
        self.seen.clear();
        (self.rows_in_part, self.cpus) = (0, None);
    }

    fn has(&self, row: &Row) -> bool {
        row.job == self.id && !row.job.is_empty()
    }

    /// A row whose id is cut may be a step of any job that begins so.
    fn may_have(&self, row: &Row) -> bool {
        let cut = row.job.strip_suffix(b"+");
        self.has(row) || cut.is_some_and(|start| self.id.starts_with(start))
    }
}
