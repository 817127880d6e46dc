//! One row's figures, from whichever columns give them.

use super::cells::{self, Doubt, Parsed};
use super::columns::{Columns, Field};
use super::layout::Cells;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Job,
    Batch,
    Extern,
    Numbered,
    /// Some other step, or a row whose id is missing or cut.
    Other,
}

/// A figure, and the column that it is from.
pub type Figure = Option<(f64, Field)>;

pub struct Row<'a> {
    pub line: u64,
    columns: &'a Columns,
    cells: &'a Cells,
    pub id: &'a [u8],
    /// The id without its step. It ends in `+` if it is cut.
    pub job: &'a [u8],
    pub kind: Kind,
    pub elapsed: Option<f64>,
    pub start: Option<f64>,
    pub cpus: Option<f64>,
    pub nodes: Option<f64>,
    /// CPUs times elapsed, by sacct.
    pub allocated_time: Option<f64>,
    pub cpu_times: [Figure; 3],
    pub hertz: Option<f64>,
    pub joules: Figure,
    /// The first cell that a check needs and cannot have.
    pub doubt: Option<(Field, Doubt)>,
}

impl<'a> Row<'a> {
    pub fn read(line: u64, columns: &'a Columns, cells: &'a Cells) -> Self {
        let mut reader = Reader {
            columns,
            cells,
            doubt: None,
        };
        let cpu_times = [Field::TotalCpu, Field::UserCpu, Field::SystemCpu]
            .map(|field| Some((reader.duration(field)?, field)));
        let hertz = reader.value(Field::Frequency, cells::frequency);
        let joules = match columns.get(Field::Energy) {
            Some(_) => (reader.value(Field::Energy, |text| cells::scaled(text, 1e3)))
                .map(|joules| (joules, Field::Energy)),
            None => (reader.resource(b"energy", 1e3)).map(|joules| (joules, Field::Tres)),
        };
        let (has_cpu_time, has_energy) = (cpu_times != [None; 3], joules.is_some());
        let elapsed = (has_cpu_time || has_energy)
            .then(|| reader.elapsed())
            .flatten();
        let nodes = has_energy.then(|| reader.nodes()).flatten();
        let needs_cpus = has_cpu_time || has_energy && nodes.is_none();
        let cpus = needs_cpus.then(|| reader.cpus()).flatten();
        let needs_product = has_cpu_time && (cpus.is_none() || elapsed.is_none());
        let allocated_time = needs_product.then(|| reader.duration(Field::CpuTime));

        let id = reader.text(Field::JobId);
        let (job, kind) = identify(id, !reader.text(Field::Tasks).is_empty());
        if has_energy && job.ends_with(b"+") {
            reader.note(Field::JobId, Err(Doubt::Cut));
        }
        // Steps can be checked without it too.
        let start = (kind == Kind::Numbered && has_energy).then(|| reader.text(Field::Start));
        Self {
            line,
            columns,
            cells,
            id,
            job,
            kind,
            elapsed,
            start: start.and_then(|text| cells::time(text).ok()),
            cpus: cpus.filter(|&cpus| cpus > 0.0),
            nodes: nodes.filter(|&nodes| nodes > 0.0),
            allocated_time: allocated_time.flatten(),
            cpu_times,
            hertz: hertz.filter(|&hertz| hertz > 0.0),
            joules: joules.filter(|&(joules, _)| joules > 0.0),
            doubt: reader.doubt,
        }
    }

    /// The column's name, and the cell as it stands.
    pub fn cell(&self, field: Field) -> (&'static str, &'a [u8]) {
        let column = self.columns.get(field);
        column.map_or(("", &[]), |column| {
            (column.name(), self.cells.get(column.place))
        })
    }
}

fn identify(id: &[u8], has_tasks: bool) -> (&[u8], Kind) {
    let Some(at) = id.iter().position(|byte| b".,".contains(byte)) else {
        return match id.last() {
            None | Some(b'+') => (id, Kind::Other),
            // Only steps have tasks. A spreadsheet saves step 123.0 as 123.
            _ if has_tasks => (id, Kind::Numbered),
            _ => (id, Kind::Job),
        };
    };
    let kind = match id.get(at + 1).map(u8::to_ascii_lowercase) {
        Some(b'b') => Kind::Batch,
        Some(b'e') => Kind::Extern,
        Some(b'0'..=b'9') => Kind::Numbered,
        _ => Kind::Other,
    };
    (&id[..at], kind)
}

struct Reader<'a> {
    columns: &'a Columns,
    cells: &'a Cells,
    doubt: Option<(Field, Doubt)>,
}

impl<'a> Reader<'a> {
    fn text(&self, field: Field) -> &'a [u8] {
        (self.columns.get(field)).map_or(&[], |column| self.cells.get(column.place))
    }

    fn note(&mut self, field: Field, parsed: Parsed<f64>) -> Option<f64> {
        let noted = parsed.inspect_err(|&doubt| _ = self.doubt.get_or_insert((field, doubt)));
        noted.ok().flatten()
    }

    fn value(&mut self, field: Field, parse: impl Fn(&[u8]) -> Result<f64, Doubt>) -> Option<f64> {
        self.note(field, cells::read(self.text(field), parse))
    }

    fn duration(&mut self, field: Field) -> Option<f64> {
        match self.columns.get(field)?.is_raw() {
            true => self.value(field, cells::raw_duration),
            false => self.value(field, cells::duration),
        }
    }

    fn resource(&mut self, name: &[u8], step: f64) -> Option<f64> {
        let text = self.text(Field::Tres);
        // At its default width it is always cut, and is no reason to doubt every row.
        let parsed = cells::resource(text, name, step);
        self.note(
            Field::Tres,
            parsed.or_else(|doubt| {
                if name == b"energy" {
                    Ok(None)
                } else {
                    Err(doubt)
                }
            }),
        )
    }

    fn elapsed(&mut self) -> Option<f64> {
        if self.columns.get(Field::Elapsed).is_some() {
            return self.duration(Field::Elapsed);
        }
        let [start, end] = [Field::Start, Field::End].map(|field| self.value(field, cells::time));
        Some(end? - start?).filter(|&elapsed| elapsed >= 0.0)
    }

    fn count(&mut self, field: Field) -> Option<f64> {
        self.value(field, |text| cells::scaled(text, 1_024.0))
    }

    fn cpus(&mut self) -> Option<f64> {
        (self.count(Field::Cpus)).or_else(|| self.resource(b"cpu", 1_024.0))
    }

    fn nodes(&mut self) -> Option<f64> {
        (self.count(Field::Nodes))
            .or_else(|| self.resource(b"node", 1_024.0))
            .or_else(|| self.value(Field::NodeList, cells::hosts))
    }
}
