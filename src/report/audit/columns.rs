//! Which of sacct's columns a header names.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    JobId,
    JobName,
    Elapsed,
    Start,
    End,
    Cpus,
    Nodes,
    NodeList,
    Tasks,
    Tres,
    CpuTime,
    TotalCpu,
    UserCpu,
    SystemCpu,
    AveCpu,
    Usage,
    Frequency,
    Energy,
}

const FIELDS: usize = Field::Energy as usize + 1;
const SHORTEST_CUT_NAME: usize = 4;

/// Of two names for one field, the later is preferred. Those without a field begin like one with.
const NAMES: [(&str, Option<Field>); 32] = [
    ("JobIDRaw", Some(Field::JobId)),
    ("JobID", Some(Field::JobId)),
    ("JobName", Some(Field::JobName)),
    ("Elapsed", Some(Field::Elapsed)),
    ("ElapsedRaw", Some(Field::Elapsed)),
    ("Start", Some(Field::Start)),
    ("End", Some(Field::End)),
    ("NCPUS", Some(Field::Cpus)),
    ("AllocCPUS", Some(Field::Cpus)),
    ("NNodes", Some(Field::Nodes)),
    ("AllocNodes", Some(Field::Nodes)),
    ("NodeList", Some(Field::NodeList)),
    ("NTasks", Some(Field::Tasks)),
    ("AllocTRES", Some(Field::Tres)),
    ("CPUTime", Some(Field::CpuTime)),
    ("CPUTimeRAW", Some(Field::CpuTime)),
    ("TotalCPU", Some(Field::TotalCpu)),
    ("UserCPU", Some(Field::UserCpu)),
    ("SystemCPU", Some(Field::SystemCpu)),
    ("AveCPU", Some(Field::AveCpu)),
    ("TRESUsageInTot", Some(Field::Usage)),
    ("AveCPUFreq", Some(Field::Frequency)),
    ("ConsumedEnergy", Some(Field::Energy)),
    ("ConsumedEnergyRaw", Some(Field::Energy)),
    ("AllocGRES", None),
    ("Constraints", None),
    ("Container", None),
    ("State", None),
    ("SystemComment", None),
    ("TRESUsageInAve", None),
    ("TRESUsageOutTot", None),
    ("User", None),
];

/// Users write these, and sacct does not quote them.
const FREE_TEXT: [&str; 13] = [
    "AdminComment",
    "Comment",
    "Constraints",
    "Container",
    "Extra",
    "JobName",
    "StdErr",
    "StdIn",
    "StdOut",
    "SubmitLine",
    "SystemComment",
    "WCKey",
    "WorkDir",
];

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub place: usize,
    /// In [`NAMES`].
    rank: usize,
}

impl Column {
    pub fn name(self) -> &'static str {
        NAMES[self.rank].0
    }

    /// Whether a time in it is a count of seconds.
    pub fn is_raw(self) -> bool {
        self.name().ends_with("Raw") || self.name().ends_with("RAW")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    found: [Option<Column>; FIELDS],
    pub count: usize,
    free_text: Vec<usize>,
    /// Names that are cut so short that they could be several columns'.
    pub ambiguous: Vec<String>,
}

impl Columns {
    pub fn of<'a>(header: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut columns = Self::default();
        for (place, cell) in header.enumerate() {
            columns.count += 1;
            if (FREE_TEXT.iter()).any(|name| name.as_bytes().eq_ignore_ascii_case(cell)) {
                columns.free_text.push(place);
            }
            let fitting = fitting_names(cell);
            let Some(&rank) = fitting.last() else {
                continue;
            };
            if fitting.iter().any(|&other| NAMES[other].1 != NAMES[rank].1) {
                let name = String::from_utf8_lossy(cell.trim_ascii());
                columns.ambiguous.push(name.into());
            } else if let Some(field) = NAMES[rank].1 {
                let known = &mut columns.found[field as usize];
                if known.is_none_or(|known| known.rank < rank) {
                    *known = Some(Column { place, rank });
                }
            }
        }
        columns
    }

    pub fn get(&self, field: Field) -> Option<Column> {
        self.found[field as usize]
    }

    pub fn has_any(&self, fields: &[Field]) -> bool {
        fields.iter().any(|&field| self.get(field).is_some())
    }

    /// Where a row's surplus cells can be dropped, whichever free text they are pieces of.
    pub fn place_of_surplus(&self) -> Option<usize> {
        let (&first, last) = (self.free_text.first()?, self.free_text.last()?);
        let is_between = |column: &Column| {
            (first..*last).contains(&column.place) && !self.free_text.contains(&column.place)
        };
        (!self.found.iter().flatten().any(is_between)).then_some(first)
    }

    pub fn known(&self) -> usize {
        self.found.iter().flatten().count()
    }
}

/// The length of the longest of the known names that `text` begins with.
pub fn name_at_start(text: &[u8]) -> Option<usize> {
    let names = NAMES.iter().map(|(name, _)| name.as_bytes());
    let begins_so = |name: &&[u8]| {
        (text.get(..name.len())).is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    names.filter(begins_so).map(<[u8]>::len).max()
}

/// The name itself, or else all that begin so.
fn fitting_names(cell: &[u8]) -> Vec<usize> {
    let letters = Vec::from_iter(cell.iter().copied().filter(|b| !b" \t_+\"'".contains(b)));
    let begins_so = |&rank: &usize| {
        let start = NAMES[rank].0.as_bytes().get(..letters.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(&letters))
    };
    let fitting = Vec::from_iter((0..NAMES.len()).filter(begins_so));
    match (fitting.iter()).find(|&&rank| NAMES[rank].0.len() == letters.len()) {
        Some(&whole) => vec![whole],
        None if letters.len() < SHORTEST_CUT_NAME => Vec::new(),
        None => fitting,
    }
}
