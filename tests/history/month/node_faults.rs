//! What goes wrong on the nodes. Each has its own faults in turn, and is also killed at random.

use std::fs;

use jobwatt::internals::{BaseState, UnixMicros, flag};

use super::disk::{FilesAfterCut, JournalSizes};
use super::ledgers::LedgerMark;
use super::node::{KillPoint, NodeKind};
use super::{DAY, HOUR, Month, ROLES, SLOT, TICK_SECONDS, Tick, time_of};

#[derive(Clone, Copy)]
enum NodeFault {
    Restart,
    /// jobwatt is killed, and is not started for a while.
    Downtime,
    FullDisk,
    /// The clock is this many seconds ahead for a while.
    WrongClock(i64),
    Shutdown,
    PowerCut,
    /// Nothing reaches the disk between the two.
    TwoPowerCuts,
}

enum NodePhase {
    Steady,
    Downtime,
    FullDisk,
    WrongClock,
    /// If it has files, the power fails again soon after the boot, and leaves those.
    Off(Option<FilesAfterCut>),
    BeforeCut(ComingCut),
}

struct ComingCut {
    /// The roles get nothing after this tick.
    served_until: Tick,
    is_first_of_two: bool,
    /// Without these, the cut leaves some of `writes`.
    files: Option<FilesAfterCut>,
    writes: Vec<UnflushedWrite>,
}

/// A node's files after one sample.
struct UnflushedWrite {
    state: Vec<u8>,
    in_state: LedgerMark,
    journal: JournalSizes,
    in_journal: LedgerMark,
}

pub struct FaultPlan {
    faults: Vec<NodeFault>,
    phase: NodePhase,
    /// When the phase ends.
    until: Tick,
}

impl FaultPlan {
    pub fn new(kind: NodeKind, random: &mut fastrand::Rng) -> Self {
        use NodeFault::*;
        let mut faults = match kind {
            NodeKind::Plain | NodeKind::Gpus => {
                let cuts = [PowerCut, TwoPowerCuts, PowerCut, TwoPowerCuts];
                [&[Restart, Downtime, FullDisk, Shutdown][..], &cuts].concat()
            }
            NodeKind::Diskless => vec![Restart, Shutdown, Shutdown, Shutdown, PowerCut],
            NodeKind::SmallJournal => vec![Restart],
            NodeKind::BadClock => [3, -40, 3_600, -3_600, 7_777, -1_234]
                .map(WrongClock)
                .into(),
        };
        random.shuffle(&mut faults);
        Self {
            faults,
            phase: NodePhase::Steady,
            until: random.u64(4 * HOUR..24 * HOUR),
        }
    }
}

/// Nodes lose nothing for good on every fifth day, so that some days must be clean.
fn is_spared(tick: Tick) -> bool {
    (tick + 4 * HOUR) % (5 * DAY) < 28 * HOUR
}

impl Month {
    pub(super) fn sample_node(&mut self, index: usize) {
        let (node, plan) = (&mut self.nodes[index], &self.plans[index]);
        let is_before_cut = matches!(plan.phase, NodePhase::BeforeCut(_));
        // Where something may be lost, the ledger's totals must be known at each quarter hour.
        let is_on_time = matches!(node.kind, NodeKind::Diskless | NodeKind::SmallJournal)
            || is_before_cut
            || [plan.until, self.last_tick].contains(&self.tick);
        let early = self.random.u64(..90_000_000) * u64::from(!is_on_time);
        node.advance_to(time_of(self.tick) - UnixMicros(early));
        let tick = is_on_time.then_some(self.tick);
        if matches!(plan.phase, NodePhase::Downtime) {
            for role in &mut self.roles {
                role.expected.ticks[index][self.tick as usize].is_unwatched = true;
            }
        } else if node.exporter.is_some() && !is_before_cut && self.random.u32(..100) == 0 {
            use KillPoint::*;
            let points = [
                BeforeSample,
                BeforeSave,
                BeforeAppend,
                InAppend,
                AfterAppend,
            ];
            let point = self.random.choice(points).unwrap();
            node.kill_in_sample(point, tick, &mut self.counts);
            if matches!(point, BeforeSample | BeforeSave) {
                node.ticks_with_lost_readings.push(self.tick);
            }
            let is_full = matches!(plan.phase, NodePhase::FullDisk);
            self.counts.note_if(is_full, "node killed on a full disk");
        } else if node.exporter.is_some() {
            let is_full = node.sample(tick);
            (self.counts).note_if(is_full, "samples on a node's full disk");
        }
    }

    pub(super) fn break_node(&mut self, index: usize) {
        let tick = self.tick;
        if self.plans[index].until == tick {
            let phase = std::mem::replace(&mut self.plans[index].phase, NodePhase::Steady);
            let (phase, ticks) = self.end_phase(index, phase);
            (self.plans[index].phase, self.plans[index].until) = (phase, tick + ticks);
        }
        let (node, plan) = (&self.nodes[index], &mut self.plans[index]);
        if let NodePhase::BeforeCut(cut) = &mut plan.phase {
            cut.writes.push(UnflushedWrite {
                state: fs::read(node.folder().join("state.json")).unwrap(),
                in_state: node.totals.latest.clone(),
                journal: JournalSizes::of(&node.folder()),
                in_journal: node.totals.closed.clone(),
            });
            if cut.served_until == tick {
                self.wait_until_collected();
                self.nodes[index].is_cut_off = true;
                self.nodes[index].serve(false);
            }
        }
    }

    /// Returns the next phase and its length.
    fn end_phase(&mut self, index: usize, phase: NodePhase) -> (NodePhase, Tick) {
        let node = &mut self.nodes[index];
        match phase {
            NodePhase::Steady => return self.begin_fault(index),
            NodePhase::Downtime => node.start_jobwatt(Some(self.tick)),
            NodePhase::FullDisk => node.disk.free(),
            NodePhase::WrongClock => node.set_clock(0),
            NodePhase::Off(files) => {
                node.boot(self.tick);
                if files.is_some() {
                    self.counts.note("second power cuts");
                    return self.plan_cut(files, false);
                }
            }
            NodePhase::BeforeCut(cut) => return self.cut_power(index, cut),
        }
        (NodePhase::Steady, self.random.u64(HOUR..24 * HOUR))
    }

    fn begin_fault(&mut self, index: usize) -> (NodePhase, Tick) {
        if self.is_calm() || is_spared(self.tick) {
            return (NodePhase::Steady, self.random.u64(HOUR..8 * HOUR));
        }
        let (node, faults) = (&mut self.nodes[index], &mut self.plans[index].faults);
        let files = (node.kind == NodeKind::Diskless).then(FilesAfterCut::default);
        faults.rotate_left(1);
        match faults[0] {
            NodeFault::Restart => {
                self.counts.note("restarts");
                node.stop_jobwatt(self.tick);
                node.start_jobwatt(Some(self.tick));
                (NodePhase::Steady, self.random.u64(HOUR..24 * HOUR))
            }
            NodeFault::Downtime => {
                self.counts.note("hours without jobwatt");
                node.exporter = None;
                (NodePhase::Downtime, self.random.u64(HOUR / 2..3 * HOUR))
            }
            NodeFault::FullDisk => {
                node.disk.fill();
                (NodePhase::FullDisk, self.random.u64(4 * HOUR..8 * HOUR))
            }
            NodeFault::WrongClock(seconds) => {
                self.counts.note("wrong clocks");
                node.set_clock(seconds);
                let ticks = self.random.u64(HOUR..8 * HOUR);
                let [start, end] = [self.tick, self.tick + ticks].map(|it| it * TICK_SECONDS);
                let length = seconds.unsigned_abs().min(end - start);
                match seconds {
                    901.. => self.skipped_seconds.push(start..start + length),
                    ..-900 => self.skipped_seconds.push(end - length..end),
                    _ => {}
                }
                (NodePhase::WrongClock, ticks)
            }
            NodeFault::Shutdown => self.shut_down(index, files),
            NodeFault::PowerCut => self.plan_cut(files, false),
            NodeFault::TwoPowerCuts => self.plan_cut(files, true),
        }
    }

    fn shut_down(&mut self, index: usize, files: Option<FilesAfterCut>) -> (NodePhase, Tick) {
        self.counts.note("shutdowns");
        (self.scheduler).requeue_jobs_of(index, time_of(self.tick), &mut self.nodes);
        self.nodes[index].stop_jobwatt(self.tick);
        self.wait_until_collected();
        let on_disk = (files.is_none()).then(|| self.nodes[index].totals.closed.clone());
        self.end_boot(index, on_disk.as_slice());
        let node = &mut self.nodes[index];
        files.inspect(|files| files.restore(&node.folder()));
        node.state.flags.push(flag::POWERED_DOWN.into());
        (NodePhase::Off(None), self.random.u64(1..3 * HOUR))
    }

    fn plan_cut(
        &mut self,
        files: Option<FilesAfterCut>,
        is_first_of_two: bool,
    ) -> (NodePhase, Tick) {
        let ticks = self.random.u64(2..12);
        let cut = ComingCut {
            served_until: self.tick + self.random.u64(..ticks).max(self.random.u64(..ticks)),
            is_first_of_two,
            files,
            writes: Vec::new(),
        };
        (NodePhase::BeforeCut(cut), ticks)
    }

    fn cut_power(&mut self, index: usize, cut: ComingCut) -> (NodePhase, Tick) {
        // Slurm takes minutes to give up on a node, so a poll still lists its jobs.
        self.poll_slurm();
        let (files, on_disk) = match cut.files {
            Some(files) => (files, Vec::new()),
            None => self.choose_files(index, &cut),
        };
        self.end_boot(index, &on_disk);
        (self.scheduler).requeue_jobs_of(index, time_of(self.tick), &mut self.nodes);
        let node = &mut self.nodes[index];
        files.restore(&node.folder());
        node.state.base = BaseState::Down;
        let phase = NodePhase::Off(cut.is_first_of_two.then_some(files));
        (phase, self.random.u64(1..HOUR))
    }

    /// The state and the journal's files each go back to any of the last samples. But a journal
    /// that is older than the state would leave a hole, unless the roles have what lies between.
    fn choose_files(&mut self, index: usize, cut: &ComingCut) -> (FilesAfterCut, Vec<LedgerMark>) {
        let (writes, random, counts) = (&cut.writes, &mut self.random, &mut self.counts);
        let of_state = random
            .usize(..writes.len())
            .min(random.usize(..writes.len()));
        let state = &writes[of_state];
        let ticks = writes[0].in_state.tick..self.tick;
        let have_roles_all = state.in_state.tick <= cut.served_until
            && !self.roles.iter().any(|role| role.was_out_in(&ticks));
        let oldest = if have_roles_all { 0 } else { of_state };
        let journal = match random.bool() {
            true => &writes[oldest],
            false => &writes[random.usize(oldest..writes.len())],
        };
        let is_older = journal.in_state.tick < state.in_state.tick;
        let differs = journal.journal != state.journal;
        counts.note_if(differs && is_older, "power cuts: journal behind the state");
        counts.note_if(differs && !is_older, "power cuts: state behind the journal");
        let totals = &self.nodes[index].totals;
        let was_served = (0..ROLES).any(|it| totals.has_collected_beyond(it, &journal.in_journal));
        counts.note_if(was_served, "power cuts that took back served entries");
        let last_closed = (journal.in_journal.tick).max(cut.served_until / SLOT * SLOT);
        let is_only_in_state = state.in_state.tick > last_closed;
        counts.note_if(is_only_in_state, "power cuts that left open rows");
        let files = FilesAfterCut {
            state: state.state.clone(),
            is_state_torn: random.bool(),
            journal: journal.journal.clone(),
            is_journal_torn: random.bool(),
        };
        let on_disk = vec![state.in_state.clone(), journal.in_journal.clone()];
        (files, on_disk)
    }

    /// Switches the node off. The roles will get what is `on_disk`, beside what they have.
    pub(super) fn end_boot(&mut self, index: usize, on_disk: &[LedgerMark]) {
        let node = &mut self.nodes[index];
        (node.exporter, node.machine) = (None, None);
        for (number, role) in self.roles.iter_mut().enumerate() {
            let has_loss = (role.expected).add_boot((number, index), &node.totals, on_disk);
            assert!(!has_loss || self.tick < self.last_tick);
            let is_diskless = node.kind == NodeKind::Diskless;
            (self.counts).note_if(has_loss && is_diskless, "losses on the diskless node");
            (self.counts).note_if(has_loss && !is_diskless, "losses in power cuts");
        }
    }
}
