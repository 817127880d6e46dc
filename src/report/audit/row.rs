//! One row's figures, from whichever columns give them.

use super::cells::{self, Doubt, Parsed};
use super::columns::{Columns, Field};
use super::finding::Cell;
use super::layout::Cells;

/// In bytes. A job's cells are kept until its last row.
const MAX_KEPT: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Job,
    Batch,
    Extern,
    /// With its number, unless that is cut.
    Numbered(Option<u32>),
    /// Some other step, or a row whose id is missing or cut.
    Other,
}

/// A figure, how far its rounding may have moved it, and the column that it is from.
#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    pub error: f64,
    pub field: Field,
}

impl Figure {
    pub fn least(self) -> f64 {
        (self.value - self.error).max(0.0)
    }

    pub fn most(self) -> f64 {
        self.value + self.error
    }

    /// sacct writes a true zero as `0`. A `0.00G` is anything up to five million.
    pub fn is_zero(self) -> bool {
        self.value == 0.0 && self.error <= 1.0
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            error: self.error + other.error,
            ..self
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            error: self.error * factor,
            ..self
        }
    }
}

pub struct Row<'a> {
    pub line: u64,
    columns: &'a Columns,
    cells: &'a Cells,
    id: &'a [u8],
    /// The id without its step. It ends in `+` if it is cut.
    pub job: &'a [u8],
    pub kind: Kind,
    pub elapsed: Option<f64>,
    pub start: Option<f64>,
    pub cpus: Option<f64>,
    pub nodes: Option<f64>,
    pub tasks: Option<f64>,
    /// CPUs times elapsed, by sacct.
    pub allocated_time: Option<f64>,
    pub total_cpu: Option<Figure>,
    pub user_cpu: Option<Figure>,
    pub system_cpu: Option<Figure>,
    /// What Slurm polled: of a task, and from TRESUsageInTot of them all.
    pub average_cpu: Option<Figure>,
    pub usage_cpu: Option<Figure>,
    pub hertz: Option<Figure>,
    pub joules: Option<Figure>,
    /// From TRESUsageInTot or AllocTRES, where ConsumedEnergy has a figure too.
    pub tres_joules: Option<Figure>,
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
        let [total_cpu, user_cpu, system_cpu, average_cpu] = [
            Field::TotalCpu,
            Field::UserCpu,
            Field::SystemCpu,
            Field::AveCpu,
        ]
        .map(|field| reader.cpu_time(field, reader.text(field)));
        let usage_cpu = reader.if_needed(average_cpu.is_none(), |reader| {
            let text = reader.resource(Field::Usage, b"cpu")?;
            reader.cpu_time(Field::Usage, text)
        });
        let hertz = reader.number(
            Field::Frequency,
            reader.text(Field::Frequency),
            cells::frequency,
        );
        let consumed = reader.joules(Field::Energy, reader.text(Field::Energy));
        let of_tres = reader.tres_joules();

        let joules = consumed.or(of_tres);
        let cpu_times = [total_cpu, user_cpu, system_cpu, average_cpu, usage_cpu];
        let (has_cpu_time, has_energy) = (cpu_times.iter().any(Option::is_some), joules.is_some());
        let elapsed = (has_cpu_time || has_energy)
            .then(|| reader.elapsed())
            .flatten();
        let nodes = reader.if_needed(has_energy, Reader::nodes);
        let cpus = reader.if_needed(has_cpu_time || has_energy && nodes.is_none(), Reader::cpus);
        let tasks = reader.if_needed(average_cpu.is_some(), |reader| reader.count(Field::Tasks));
        let needs_product = has_cpu_time && (cpus.is_none() || elapsed.is_none());
        let allocated_time = needs_product.then(|| reader.duration(Field::CpuTime));

        let id = reader.text(Field::JobId);
        let (job, kind) = identify(id);
        // Steps can be checked without it too. A step 0 may look like a job.
        let may_be_step = matches!(kind, Kind::Numbered(_)) || kind == Kind::Job && tasks.is_some();
        let start = (may_be_step && has_energy).then(|| reader.text(Field::Start));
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
            tasks: tasks.filter(|&tasks| tasks > 0.0),
            allocated_time: allocated_time.flatten(),
            total_cpu,
            user_cpu,
            system_cpu,
            average_cpu,
            usage_cpu,
            hertz: hertz.filter(|hertz| !hertz.is_zero()),
            joules,
            tres_joules: consumed.and(of_tres),
            doubt: reader.doubt,
        }
    }

    pub fn has_figure(&self) -> bool {
        let figures = [
            self.cpu_time(),
            self.polled_cpu_time(),
            self.hertz,
            self.joules,
        ];
        figures.iter().any(Option::is_some)
    }

    /// User and system time together.
    pub fn whole_cpu_time(&self) -> Option<Figure> {
        (self.total_cpu).or_else(|| Some(self.user_cpu?.plus(self.system_cpu?)))
    }

    /// As much of that as the table has.
    pub fn cpu_time(&self) -> Option<Figure> {
        self.whole_cpu_time().or(self.user_cpu).or(self.system_cpu)
    }

    /// Of all the tasks, by TRESUsageInTot and by AveCPU. Without NTasks, the latter is of one.
    pub fn polled_cpu_times(&self) -> [Option<Figure>; 2] {
        let tasks = self.tasks.unwrap_or(1.0);
        [
            self.usage_cpu,
            self.average_cpu.map(|time| time.times(tasks)),
        ]
    }

    pub fn polled_cpu_time(&self) -> Option<Figure> {
        self.polled_cpu_times().into_iter().flatten().next()
    }

    pub fn keep(&self, field: Field) -> Cell {
        let (column, shown) = self.cell(field);
        let [id, shown] = [self.id, shown].map(|text| text[..text.len().min(MAX_KEPT)].into());
        Cell {
            line: self.line,
            id,
            column,
            shown,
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

fn identify(id: &[u8]) -> (&[u8], Kind) {
    let Some(at) = id.iter().position(|byte| b".,".contains(byte)) else {
        return match id.last() {
            None | Some(b'+') => (id, Kind::Other),
            _ => (id, Kind::Job),
        };
    };
    let kind = match id.get(at + 1).map(u8::to_ascii_lowercase) {
        Some(b'b') => Kind::Batch,
        Some(b'e') => Kind::Extern,
        Some(b'0'..=b'9') => Kind::Numbered(cells::digits(&id[at + 1..]).ok().map(|it| it as u32)),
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

    fn note<T>(&mut self, field: Field, parsed: Parsed<T>) -> Option<T> {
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

    /// A cell that no check of this row needs is no reason to doubt it.
    fn if_needed<T>(&mut self, is_needed: bool, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.doubt;
        let value = read(self);
        if !is_needed {
            self.doubt = before;
        }
        value
    }

    fn cpu_time(&mut self, field: Field, text: &[u8]) -> Option<Figure> {
        Some(Figure {
            value: self.note(field, cells::read(text, cells::duration))?,
            error: cells::rounding_of_duration(text),
            field,
        })
    }

    fn number(
        &mut self,
        field: Field,
        text: &[u8],
        parse: impl Fn(&[u8]) -> Result<f64, Doubt>,
    ) -> Option<Figure> {
        Some(Figure {
            value: self.note(field, cells::read(text, parse))?,
            error: cells::rounding_of_number(text),
            field,
        })
    }

    fn joules(&mut self, field: Field, text: &[u8]) -> Option<Figure> {
        self.number(field, text, |text| cells::scaled(text, 1e3))
    }

    /// At their default widths these columns are always cut, which is no reason to doubt every row.
    fn tres_joules(&mut self) -> Option<Figure> {
        [Field::Tres, Field::Usage].into_iter().find_map(|field| {
            let joules = self.if_needed(false, |reader| {
                let text = reader.resource(field, b"energy")?;
                reader.joules(field, text)
            });
            joules.filter(|joules| !joules.is_zero())
        })
    }

    fn resource(&mut self, field: Field, name: &[u8]) -> Option<&'a [u8]> {
        self.columns.get(field)?;
        self.note(field, cells::resource(self.text(field), name))
    }

    fn allocated(&mut self, name: &[u8]) -> Option<f64> {
        let text = self.resource(Field::Tres, name)?;
        let count = cells::read(text, |text| cells::scaled(text, 1_024.0));
        self.note(Field::Tres, count)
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
        (self.count(Field::Cpus)).or_else(|| self.allocated(b"cpu"))
    }

    fn nodes(&mut self) -> Option<f64> {
        (self.count(Field::Nodes))
            .or_else(|| self.allocated(b"node"))
            .or_else(|| self.value(Field::NodeList, cells::hosts))
    }
}
