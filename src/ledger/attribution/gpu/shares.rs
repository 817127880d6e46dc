//! Divides the energy of a *section* (a GPU, or one MIG instance) between two readings among the jobs
//! and steps that hold it. A job holds it because Slurm allocated it, or by an *assignment*, which
//! says that the job or one of its steps has used it.
//!
//! Jobs pay for as much of that time as they were alive. If a GPU used 100 J in 10 s, and its only
//! job was alive for 4 s of them, the job pays 40 J. Several jobs share by how much their processes
//! used the GPU, or by time alive if the driver reports no use. Each job's share is then divided
//! among its steps in the same way.
//!
//! Some of the energy is first shared among all holders by their time alive, whatever they did:
//! - all of it, if none has an assignment, or if jobwatt was down or stalled between the readings
//!   (`is_watched` is false);
//! - otherwise what the GPU draws idle, if Slurm allocated it to any of them.
//!
//! A cgroup's `usage_so_far` belongs to the job or step in it, and is `None` once that has
//! ended and its totals are final. `MeterUsage::over(time, None)` is *unmeasured* time, whose
//! energy is unknown.

use super::assignments::GpuAssignment;
use super::sections::GpuSection;
use super::waste::{SectionActivity, SectionWaste};
use crate::ledger::readings::device::ReadingInterval;
use crate::ledger::split::WeightedSplit;
use crate::ledger::usage::{AccountedCgroup, AccountedJob, UsageSoFar};
use crate::model::{MeterUsage, Microjoules, Micros, Microwatts, scale};

/// A job that holds the GPU.
struct HoldingJob {
    /// Its index in the list of jobs.
    index: usize,
    /// For how much of the time between the readings it was alive.
    time: Micros,
    /// How many dies or the like Slurm allocated to it here. It is 0 if it holds only by use.
    allocated_parts: u32,
    assignments: Vec<TimedAssignment>,
}

struct TimedAssignment {
    assignment: GpuAssignment,
    /// For how much of the time between the readings its step, or else its job, was alive.
    time: Micros,
}

impl TimedAssignment {
    /// Its utilisation times its time, scaled so that sums cannot overflow.
    fn use_of_gpu(&self) -> u64 {
        let utilisation = self.assignment.utilisation.min(u32::MAX.into());
        scale(utilisation, self.time.0, 1_000)
    }

    fn step_in<'a>(&self, job: &'a mut AccountedJob) -> Option<&'a mut AccountedCgroup> {
        let mut steps = job.steps.iter_mut().map(|step| &mut step.cgroup);
        steps.find(|step| Some(step.key) == self.assignment.step)
    }
}

/// `assignments` are those of the whole GPU.
fn holding_jobs(
    section: GpuSection,
    assignments: &[GpuAssignment],
    (from, to): (Micros, Micros),
    jobs: &[&mut AccountedJob],
) -> Vec<HoldingJob> {
    let time_alive = |usage_so_far: Option<&UsageSoFar>| {
        usage_so_far.map_or(Micros::ZERO, |it| it.time_alive_between(from, to))
    };
    let holding_job = |(index, job): (usize, &&mut AccountedJob)| {
        let is_own = |it: &&GpuAssignment| it.job == job.cgroup.key && section.contains(it.part);
        let timed = |&assignment: &GpuAssignment| TimedAssignment {
            assignment,
            time: time_alive(assignment.holder_in(job)),
        };
        let assignments = Vec::from_iter(assignments.iter().filter(is_own).map(timed));
        let allocated_parts = section.allocated_parts(job);
        (allocated_parts > 0 || !assignments.is_empty()).then(|| HoldingJob {
            index,
            time: time_alive(job.cgroup.usage_so_far.as_ref()),
            allocated_parts,
            assignments,
        })
    };
    jobs.iter().enumerate().filter_map(holding_job).collect()
}

/// What a section did between two readings.
#[derive(Clone, Copy)]
pub struct SectionLoad {
    /// The time between the readings, with the section's share of the GPU's energy.
    pub span: ReadingInterval,
    pub busy_percent: Option<u32>,
    /// What it draws without a process, if that has been seen.
    pub idle_power: Option<Microwatts>,
    pub activity: SectionActivity,
}

/// Charges a section's holders. Its busy time is divided among them like the energy of its use,
/// and its waste by holding.
/// Returns what they were charged together, or `None` if there is no holder.
pub fn charge(
    section: GpuSection,
    assignments: &[GpuAssignment],
    SectionLoad {
        span,
        busy_percent,
        idle_power,
        activity,
    }: SectionLoad,
    jobs: &mut [&mut AccountedJob],
) -> Option<Microjoules> {
    let holders = holding_jobs(section, assignments, (span.from, span.to), jobs);
    if holders.is_empty() {
        return None;
    }
    let mut all = holders.iter().flat_map(|holder| &holder.assignments);
    let by_use = span.is_watched && all.any(|it| it.use_of_gpu() > 0);
    let weight = |it: &TimedAssignment| if by_use { it.use_of_gpu() } else { it.time.0 };
    let is_user = |holder: &HoldingJob| !holder.assignments.is_empty() && !holder.time.is_zero();
    let has_users = by_use || (span.is_watched && holders.iter().any(is_user));
    let holding_weight = |holder: &HoldingJob| holder.time.times(holder.allocated_parts.max(1)).0;
    let use_weight = |holder: &HoldingJob| match (by_use, has_users) {
        (true, _) => holder.assignments.iter().map(weight).sum(),
        (false, true) if is_user(holder) => holder.time.0,
        (false, true) => 0,
        (false, false) => holding_weight(holder),
    };

    let times = holders.iter().map(|holder| holder.time);
    let held = times.sum::<Micros>().min(span.length());
    let energy = span.energy.unwrap_or_default();
    let held_energy = scale(energy.0, held.0, span.length().0.max(1));
    let idle_power = idle_power.filter(|_| holders.iter().any(|it| it.allocated_parts > 0));
    let idle_energy = idle_power
        .map_or(0, |power| power.during(held).0)
        .min(held_energy);
    let total_holding = holders.iter().map(holding_weight).sum();
    let mut idle_split = WeightedSplit::new(idle_energy, total_holding);
    let has_ended = |holder: &HoldingJob| !jobs[holder.index].cgroup.is_running();
    let waste = activity.waste(span, held, holders.iter().any(has_ended));
    let total_weight = holders.iter().map(use_weight).sum();
    let mut use_split = WeightedSplit::new(held_energy - idle_energy, total_weight);
    let busy_time = busy_percent.map(|percent| scale(held.0, percent.into(), 100));
    let mut busy_split = busy_time.map(|time| WeightedSplit::new(time, total_weight));
    // A holder that was not alive and got no share has an unknown energy, not an energy of 0. Both
    // are tested, because a job whose own time is 0 can still get a share through its steps' times.
    let usage = |share: u64, time: Micros| {
        let energy = span.energy.filter(|_| !time.is_zero() || share > 0);
        MeterUsage::over(time, energy.map(|_| Microjoules(share)))
    };
    for holder in &holders {
        let job = &mut *jobs[holder.index];
        let share = idle_split.take(holding_weight(holder)) + use_split.take(use_weight(holder));
        let of_job = usage(share, holder.time);
        add_usage(&mut job.cgroup, of_job);
        let wasted = waste.zip(of_job.energy).map(|(waste, share)| match waste {
            SectionWaste::All => share,
            SectionWaste::Part(of_all) => {
                let own = scale(of_all.0, holding_weight(holder), total_holding.max(1));
                Microjoules(own).min(share)
            }
        });
        if let (Some(_), Some(usage_so_far)) = (job.waste, &mut job.cgroup.usage_so_far) {
            usage_so_far.this_interval.add_gpu_waste(wasted);
        }
        let busy = busy_split.as_mut().map(|it| it.take(use_weight(holder)));
        if let (Some(busy), Some(usage_so_far)) =
            (span.energy.and(busy), &mut job.cgroup.usage_so_far)
        {
            usage_so_far.this_interval.add_gpu_busy(Micros(busy));
        }

        // If jobwatt was down or stalled, the job may have had no step on the GPU for much of the
        // time. So a step that was alive for 2 s of its job's 10 s gets at most a fifth of the
        // job's share.
        let min_weight = if span.is_watched { 0 } else { holder.time.0 };
        let steps_weight: u64 = holder.assignments.iter().map(weight).sum();
        let mut among_steps = WeightedSplit::new(share, steps_weight.max(min_weight));
        for assignment in &holder.assignments {
            let share = among_steps.take(weight(assignment));
            if let Some(step) = assignment.step_in(job) {
                add_usage(step, usage(share, assignment.time));
            }
        }
    }
    Some(Microjoules(
        held_energy - idle_split.rest() - use_split.rest(),
    ))
}

/// Notes that the GPU has given no reading between `from` and `to`. A holder that still runs gets
/// an empty usage, because the next reading will cover that time. For a holder that has ended, that
/// reading comes too late, so its time counts as unmeasured.
pub fn note_missing_reading(
    section: GpuSection,
    assignments: &[GpuAssignment],
    (from, to): (Micros, Micros),
    jobs: &mut [&mut AccountedJob],
) {
    let note = |cgroup: &mut AccountedCgroup, time| {
        let usage = match cgroup.is_running() {
            true => MeterUsage::default(),
            false => MeterUsage::over(time, None),
        };
        add_usage(cgroup, usage);
    };
    for holder in holding_jobs(section, assignments, (from, to), jobs) {
        let job = &mut *jobs[holder.index];
        note(&mut job.cgroup, holder.time);
        for assignment in holder.assignments {
            if let Some(step) = assignment.step_in(job) {
                note(step, assignment.time);
            }
        }
    }
}

/// Counts `span` as unmeasured GPU time for every job that may be using a GPU whose users are
/// unknown. A job whose whole allocation is known would hold that GPU if it were its own.
pub fn mark_possible_users(span: ReadingInterval, jobs: &mut [&mut AccountedJob]) {
    for job in jobs.iter_mut().filter(|job| job.gpus.held().is_none()) {
        if let Some(usage_so_far) = &job.cgroup.usage_so_far {
            let time = usage_so_far.time_alive_between(span.from, span.to);
            add_usage(&mut job.cgroup, MeterUsage::over(time, None));
        }
    }
}

/// A job's or step's other GPUs add their usage for the same time, so energies add up but times do
/// not.
fn add_usage(cgroup: &mut AccountedCgroup, usage: MeterUsage) {
    if let Some(usage_so_far) = &mut cgroup.usage_so_far {
        usage_so_far.this_interval.gpu_mut().add_concurrent(usage);
    }
}
