//! Which records go when their files are full.

use serde::Deserialize;

/// A record that goes younger than this would be missed by a site that collects them daily.
const DAY_SECONDS: f64 = 86_400.0;

/// As much of a line as the choice needs.
#[derive(Clone, Copy)]
pub struct Summary {
    pub is_job: bool,
    /// `None` for a line that is no record, which goes as a step's would.
    pub end_time: Option<f64>,
    /// With its newline.
    size: u64,
    pub is_kept: bool,
}

impl Summary {
    pub fn of(line: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Fields<'a> {
            kind: &'a str,
            end_time: f64,
        }
        let fields = serde_json::from_slice::<Fields>(line).ok();
        Self {
            is_job: fields.as_ref().is_some_and(|fields| fields.kind == "job"),
            end_time: fields.map(|fields| fields.end_time),
            size: line.len() as u64 + 1,
            is_kept: true,
        }
    }

    fn is_young(&self, now: f64) -> bool {
        self.end_time.is_some_and(|end| now - end < DAY_SECONDS)
    }
}

/// Of one kind.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub all: u64,
    /// Those that were less than a day old.
    pub early: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Removed {
    pub jobs: Count,
    pub steps: Count,
}

/// The most that is kept of `max_size` at a rotation. The rest is for the records to come.
pub fn kept_size(max_size: u64) -> u64 {
    max_size / 4 * 3
}

/// Marks the lines that go. They are in the order in which they were written.
///
/// Steps go before jobs. Only so that months of jobs do not crowd out every step, old jobs that
/// take more than half of the space go first.
pub fn choose(lines: &mut [Summary], max_size: u64, now: f64) -> Removed {
    let size_of = |lines: &[Summary], is_job| -> u64 {
        let of_kind = lines.iter().filter(|line| line.is_job == is_job);
        of_kind.map(|line| line.size).sum()
    };
    let jobs = size_of(lines, true);
    let mut excess = (jobs + size_of(lines, false)).saturating_sub(kept_size(max_size));
    let mut removed = Removed::default();
    let mut remove = |most: u64, may_go: &dyn Fn(&Summary) -> bool| {
        let goal = excess.saturating_sub(most);
        for line in lines.iter_mut().filter(|line| line.is_kept && may_go(line)) {
            if excess <= goal {
                break;
            }
            (line.is_kept, excess) = (false, excess.saturating_sub(line.size));
            let count = match line.is_job {
                true => &mut removed.jobs,
                false => &mut removed.steps,
            };
            count.all += u64::from(line.end_time.is_some());
            count.early += u64::from(line.is_young(now));
        }
    };
    let past_half = jobs.saturating_sub(max_size / 2);
    remove(past_half, &|line| line.is_job && !line.is_young(now));
    remove(u64::MAX, &|line| !line.is_job);
    remove(u64::MAX, &|line| line.is_job);
    removed
}
