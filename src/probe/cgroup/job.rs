//! One job's directory and its steps.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::directory::{Children, Sighting, remaining_subdirectories};
use super::layout::{Layout, Method, collect_pids, own_pids};
use super::parse;
use super::processes::{ProcessTable, hidden};
use super::step::StepDirectory;
use super::tracked::{Tracked, midpoint};
use super::watch::Watch;
use super::{MAX_STEPS_PER_JOB, Pass, STEADY_READ_ATTEMPTS};
use crate::model::{JobId, JobName, JobReading, Limit, Micros, Occupancy, Sluid, StepId};
use crate::probe::file::{Fault, ReadError};

/// The safety net for events that never came.
const RELISTING: Micros = Micros::from_secs(60);
/// How long processes may be out of sight before that is a fault and not a race.
const PATIENCE: Micros = Micros::from_secs(3);
/// Where processes are added up, these bound what one job can make each sample cost. On version 1
/// a job's owner may make cgroups inside a step.
const MAX_PROCESSES: usize = 4_096;
const MAX_NESTED: usize = 64;

pub struct JobDirectory {
    pub cgroup: Tracked,
    id: Option<JobId>,
    sluid: Option<Sluid>,
    steps: Children<StepDirectory>,
    watch: Option<Watch>,
    relisting_due: Micros,
    /// The most that its counter has been ahead of its present steps', when all were read.
    beyond_steps: Option<i128>,
    processes: ProcessTable,
    out_of_sight_since: Option<Micros>,
}

impl JobDirectory {
    pub fn open(path: &str, sighting: Sighting, layout: &Layout, pass: &mut Pass) -> Option<Self> {
        let (id, sluid) = match parse::job_at(path)? {
            JobName::Id(id) => (Some(id), None),
            JobName::Sluid(sluid) => (None, Some(sluid)),
        };
        let permit = pass.admit(pass.jobs.take(), Limit::Jobs)?;
        Some(Self {
            cgroup: Tracked::open(path.into(), false, sighting, permit, layout, pass),
            id,
            sluid,
            steps: Children::default(),
            watch: None,
            relisting_due: Micros::ZERO,
            beyond_steps: None,
            processes: ProcessTable::default(),
            out_of_sight_since: None,
        })
    }

    pub fn follow_up(&self) -> Option<Micros> {
        let steps = self.steps.iter().map(|step| &step.cgroup);
        steps
            .chain([&self.cgroup])
            .filter_map(Tracked::follow_up)
            .min()
    }

    pub fn postpone_birth(&mut self, until: Micros) {
        let steps = self.steps.iter_mut().map(|step| &mut step.cgroup);
        for cgroup in steps.chain([&mut self.cgroup]) {
            cgroup.identity.born = cgroup.identity.born.max(until);
        }
    }

    pub fn has_news(&self, pass: &Pass) -> bool {
        pass.watcher.has_news(self.watch.as_ref())
            || self.follow_up().is_some_and(|due| due <= pass.now.boot)
    }

    pub fn read(&mut self, layout: &Layout, pass: &mut Pass) {
        let unwatched = self.watch.is_none() || pass.watcher.overflowed;
        if self.watch.is_none() {
            self.watch = pass.watch(&self.path(layout));
        }
        self.steps.hear(pass.watcher.take(self.watch.as_ref()), "");
        self.steps.is_stale |= unwatched || pass.now.boot >= self.relisting_due;
        if layout.method == Method::Processes {
            self.list_steps(layout, pass);
            self.read_processes(layout, pass);
        } else {
            self.read_counters(layout, pass);
        }
        if self.cgroup.is_gone {
            return;
        }

        // CPU time does not show a suspension: freezing a stopped task takes none, and slurmstepd
        // goes on using a little. So the steps are asked, until one is found running.
        if pass.has_new_cpus {
            self.cgroup.inspect_soon();
        }
        let is_inspected = self.cgroup.inspect(layout, pass);
        let mut maybe_suspended = is_inspected;
        let has_new_cpus = std::mem::take(&mut self.cgroup.has_new_cpus);
        for step in self.steps.iter_mut() {
            if has_new_cpus {
                step.cgroup.inspect_soon();
            }
            step.cgroup.inspect(layout, pass);
            if maybe_suspended && step.id != StepId::Extern {
                maybe_suspended = !step.cgroup.is_running(layout, pass);
            } else if is_inspected && step.cgroup.state == Occupancy::Frozen {
                step.cgroup.read_state(layout, pass);
            }
        }
        if self.id.is_none() {
            self.find_id(layout, pass);
        }
        if pass.is_sample {
            let job_cpus = self.cgroup.cpus.as_ref();
            (self.steps.iter_mut()).for_each(|step| step.follow_clock(job_cpus, layout, pass));
        }
    }

    fn path(&self, layout: &Layout) -> PathBuf {
        layout.root.join(&self.cgroup.relative)
    }

    /// A step that has gone gets what the job holds beyond the others, so then all must be read
    /// at one instant. They were, if the job's counter is the same before and after.
    fn read_counters(&mut self, layout: &Layout, pass: &mut Pass) {
        let before = self.cgroup.cpu.map(|cpu| cpu.total);
        let moved = self.cgroup.read_counter(layout, pass);
        let has_fallen = self.cgroup.cpu.map(|cpu| cpu.total) < before;
        let unread = self.steps.iter().any(|step| step.cgroup.cpu.is_none());
        if !moved && !unread && !self.steps.is_stale {
            return;
        }
        if !unread && !has_fallen && !self.steps.is_stale && self.read_moving_steps(layout, pass) {
            return;
        }
        self.beyond_steps = None;
        for attempt in 1..=STEADY_READ_ATTEMPTS {
            let before = self.cgroup.cpu;
            self.list_steps(layout, pass);
            (self.steps.iter_mut()).for_each(|step| step.read_counter(layout, pass));
            self.steps.retire(|_, _, step| step.cgroup.is_gone);
            if self.steps.gone.is_empty() || !self.cgroup.read_counter(layout, pass) {
                return;
            }
            if attempt == STEADY_READ_ATTEMPTS {
                self.cgroup.cpu = midpoint(before, self.cgroup.cpu);
            }
            self.steps.is_stale = true;
        }
    }

    /// Reads the steps that were moving, and the others only if those leave some of the job's time
    /// unexplained. Returns whether that will do, which it will not if one has gone.
    fn read_moving_steps(&mut self, layout: &Layout, pass: &mut Pass) -> bool {
        let moving = self.steps.iter_mut().filter(|step| step.cgroup.is_moving());
        moving.for_each(|step| step.read_counter(layout, pass));
        let lead = self.lead_over_steps();
        if lead.is_none() || lead > self.beyond_steps {
            let resting = self
                .steps
                .iter_mut()
                .filter(|step| !step.cgroup.is_moving());
            resting.for_each(|step| step.read_counter(layout, pass));
            self.beyond_steps = self.beyond_steps.max(self.lead_over_steps());
        }
        self.steps.iter().all(|step| !step.cgroup.is_gone)
    }

    fn lead_over_steps(&self) -> Option<i128> {
        let total = |cgroup: &Tracked| Some(i128::from(cgroup.cpu?.total.0));
        let steps = self.steps.iter().map(|step| total(&step.cgroup));
        Some(total(&self.cgroup)? - steps.sum::<Option<i128>>()?)
    }

    fn list_steps(&mut self, layout: &Layout, pass: &mut Pass) {
        if self.steps.is_stale {
            match remaining_subdirectories(&self.path(layout)) {
                Ok(listing) => self.sync_steps(listing, layout, pass),
                Err(error) => pass.report(&error),
            }
            let spread = Micros(self.cgroup.identity.key.0 % (RELISTING.0 / 2));
            self.relisting_due = pass.now.boot + RELISTING - spread;
        }
    }

    fn sync_steps(&mut self, listing: Vec<(String, u64)>, layout: &Layout, pass: &mut Pass) {
        let staying = listing.len().min(self.steps.iter().len());
        let mut room = MAX_STEPS_PER_JOB.saturating_sub(staying);
        let open = |name: &str, sighting| {
            let id = parse::step_name(name)?;
            let permit = pass.admit(pass.steps.take().filter(|_| room > 0), Limit::Steps)?;
            room -= 1;
            let relative = self.cgroup.relative.join(name);
            let cgroup = Tracked::open(relative, true, sighting, permit, layout, pass);
            Some(StepDirectory::new(id, cgroup, layout))
        };
        self.steps
            .sync(listing, |step| step.cgroup.has_gone(layout), open);
        self.steps.retire(|_, _, step| step.cgroup.is_gone);
    }

    fn read_processes(&mut self, layout: &Layout, pass: &mut Pass) {
        let members = || -> Result<_, ReadError> {
            let own = own_pids(&self.path(layout))?.into_iter().flatten();
            let mut members: BTreeMap<_, _> = own.map(|pid| (pid, None)).collect();
            let mut nested = MAX_NESTED;
            for step in self.steps.iter().map(|step| &step.cgroup) {
                let (path, mut pids) = (layout.root.join(&step.relative), Vec::new());
                collect_pids(&path, MAX_PROCESSES + 1, &mut nested, &mut pids)?;
                members.extend(pids.into_iter().map(|pid| (pid, Some(step.identity.key))));
                if members.len() > MAX_PROCESSES {
                    return Err(ReadError::new(&path, Fault::TooMany));
                }
            }
            Ok(members)
        };
        let members = members().inspect_err(|error| pass.report(error));
        let table = &mut self.processes;
        let seen = members.is_ok_and(|members| table.update(&members, self.watch.as_ref(), pass));
        self.cgroup.set_cpu(seen.then_some(table.total));
        let earlier = std::mem::take(&mut table.steps);
        for step in self.steps.iter_mut().map(|step| &mut step.cgroup) {
            let time = earlier.get(&step.identity.key).copied().unwrap_or_default();
            table.steps.insert(step.identity.key, time);
            step.set_cpu(seen.then_some(time));
        }
        self.note_sight(seen, "a job's processes", pass);
    }

    fn find_id(&mut self, layout: &Layout, pass: &mut Pass) {
        let stepd_cgroup =
            |step: &StepDirectory| layout.root.join(&step.cgroup.relative).join("slurm");
        let lists = self
            .steps
            .iter()
            .filter_map(|step| own_pids(&stepd_cgroup(step)).ok()?);
        self.id = lists
            .flatten()
            .find_map(|pid| pass.procfs.job_of_stepd(pid));
        let hopeless = self.cgroup.state == Occupancy::Empty;
        let what = "the slurmstepd that tells the job id of a SLUID directory";
        self.note_sight(self.id.is_some() || hopeless, what, pass);
    }

    fn note_sight(&mut self, seen: bool, what: &str, pass: &mut Pass) {
        let since = self.out_of_sight_since.unwrap_or(pass.now.boot);
        self.out_of_sight_since = (!seen).then_some(since);
        if !seen && pass.now.boot - since >= PATIENCE {
            pass.reader
                .findings
                .problem
                .get_or_insert_with(|| hidden(what));
        }
    }

    /// The last reading of a job that has gone, with any steps that passed through it unseen.
    pub fn last_reading(&mut self, layout: &Layout, pass: &mut Pass) -> JobReading {
        self.steps.hear(pass.watcher.take(self.watch.as_ref()), "");
        self.sync_steps(Vec::new(), layout, pass);
        self.cgroup.is_gone = true;
        self.reading(layout, pass)
    }

    pub fn reading(&mut self, layout: &Layout, pass: &mut Pass) -> JobReading {
        let mut steps = Vec::with_capacity(self.steps.iter().len() + self.steps.gone.len());
        steps.extend(
            self.steps
                .gone
                .iter_mut()
                .map(|step| step.reading(true, pass)),
        );
        steps.extend(self.steps.iter_mut().map(|step| step.reading(false, pass)));
        self.steps.forget_gone();
        JobReading {
            id: self.id,
            sluid: self.sluid,
            cgroup: self.cgroup.reading(self.cgroup.is_gone, pass),
            summed: layout.method == Method::Processes,
            unconfined: self.cgroup.is_confined == Some(false),
            steps,
        }
    }
}
