//! A simulated node: its hardware, its disk, and the jobwatt that runs on it.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use jobwatt::internals::*;

use super::disk::{JournalSizes, SmallDisk};
use super::exporter::SteppedExporter;
use super::ledgers::BootTotals;
use super::{FaultCounts, Tick, time_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeKind {
    Plain,
    /// It also has a meter for the whole node.
    Gpus,
    Diskless,
    /// Its journal holds less than a day.
    SmallJournal,
    BadClock,
}

impl NodeKind {
    pub const ALL: [Self; 5] = [
        Self::Plain,
        Self::Gpus,
        Self::Diskless,
        Self::SmallJournal,
        Self::BadClock,
    ];
}

/// Where in a sample jobwatt is killed.
#[derive(Clone, Copy, PartialEq)]
pub enum KillPoint {
    BeforeSample,
    BeforeSave,
    BeforeAppend,
    InAppend,
    AfterAppend,
}

pub struct MonthNode {
    pub kind: NodeKind,
    pub name: String,
    pub exporter: Option<SteppedExporter>,
    pub disk: SmallDisk,
    pub listener: TcpListener,
    /// Whether the roles get nothing more from it in this boot.
    pub is_cut_off: bool,
    /// `None` while the node is off.
    pub machine: Option<SimNode>,
    pub state: NodeState,
    /// The true time, whatever the node's clock says.
    now: UnixMicros,
    boots: u32,
    pub totals: BootTotals,
    /// The ticks in which a kill lost the readings of cgroups since the last sample.
    pub ticks_with_lost_readings: Vec<Tick>,
}

impl MonthNode {
    pub fn new(kind: NodeKind) -> Self {
        Self {
            kind,
            name: format!("{kind:?}").to_lowercase(),
            exporter: None,
            disk: SmallDisk::new("32m"),
            listener: TcpListener::bind("127.0.0.1:0").unwrap(),
            is_cut_off: false,
            machine: None,
            state: NodeState::default(),
            now: time_of(0),
            boots: 0,
            totals: BootTotals::default(),
            ticks_with_lost_readings: Vec::new(),
        }
    }

    pub fn folder(&self) -> PathBuf {
        self.disk.path("state")
    }

    pub fn can_be_collected(&self) -> bool {
        self.exporter.is_some() && !self.is_cut_off
    }

    pub fn serve(&mut self, is_wanted: bool) {
        if let Some(exporter) = &mut self.exporter {
            exporter.serve((is_wanted && !self.is_cut_off).then_some(&self.listener));
        }
    }

    pub fn boot(&mut self, tick: Tick) {
        let hardware = Hardware {
            sockets: 1,
            cpus_per_socket: 8,
            busy_watts: [16.0, 1.5],
            ..Hardware::default()
        };
        self.now = time_of(tick) - UnixMicros::from_secs(30);
        let gpus = if self.kind == NodeKind::Gpus { 2 } else { 0 };
        self.machine = Some(SimNode::boot(hardware, self.now).with_gpus(gpus));
        (self.boots, self.totals) = (self.boots + 1, BootTotals::new(tick));
        (self.state, self.is_cut_off) = (NodeState::default(), false);
        self.state.base = BaseState::Mixed;
        self.advance_to(time_of(tick));
        self.start_jobwatt(Some(tick));
    }

    /// As the program does, it takes a sample at once. `tick` is set at a tick's end.
    pub fn start_jobwatt(&mut self, tick: Option<Tick>) {
        self.exporter = None;
        let config = || StoreConfig {
            folder: self.folder(),
            max_records_size: 1 << 20,
            max_journal_size: match self.kind {
                NodeKind::SmallJournal => 128 << 10,
                _ => 1 << 30,
            },
            boot_id: Some(self.boots.to_string()),
            node: Arc::new(NodeInfo {
                name: self.name.clone(),
                ..NodeInfo::default()
            }),
        };
        self.exporter = Some(SteppedExporter::start(config));
        self.sample(tick);
    }

    /// It can still be collected, as the program can for a while.
    pub fn stop_jobwatt(&mut self, tick: Tick) {
        self.sample(Some(tick));
        self.exporter.as_mut().unwrap().save_at_stop();
        self.totals.note_rows_closed();
    }

    pub fn advance_to(&mut self, time: UnixMicros) {
        if let Some(machine) = self.machine.as_mut().filter(|_| time > self.now) {
            machine.advance(time.since(self.now));
            self.now = time;
        }
    }

    pub fn set_clock(&mut self, seconds_ahead: i64) {
        let wall = self.now.0.strict_add_signed(seconds_ahead * 1_000_000);
        self.machine.as_mut().unwrap().now.wall = UnixMicros(wall);
    }

    /// Changes the jobs, with the readings of cgroups that the kernel's events would bring about.
    pub fn change_jobs<T>(&mut self, change: impl FnOnce(&mut SimNode) -> T) -> Option<T> {
        let machine = self.machine.as_mut()?;
        let mut read = |machine: &SimNode| {
            if let Some(exporter) = &mut self.exporter {
                let (at, roots) = (machine.now, machine.roots());
                (exporter.ledger).add_cgroup_update(&CgroupUpdate { at, roots });
            }
        };
        read(machine);
        let outcome = change(machine);
        read(machine);
        Some(outcome)
    }

    fn read_machine(&mut self) -> Sample {
        let machine = self.machine.as_mut().unwrap();
        let mut sample = machine.sample();
        // Samples are too far apart for a meter that shows power, so this one counts energy.
        sample.devices.truncate(machine.devices.gpus());
        if self.kind == NodeKind::Gpus {
            let parts = machine.true_energy() + (0..2).map(|it| machine.devices.energy(it)).sum();
            let count = DeviceValue::count(Microjoules(parts.0 / 4 * 5));
            let (rank, at) = (devices::platform_rank("ipmi"), machine.now.boot);
            (sample.devices).push(DeviceReading::of_whole_node("ipmi", rank, at, Some(count)));
        }
        sample
    }

    /// Returns whether the disk was too full for the state and the journal.
    pub fn sample(&mut self, tick: Option<Tick>) -> bool {
        let sample = self.read_machine();
        let exporter = self.exporter.as_mut().unwrap();
        let ended = exporter.add_sample(&sample);
        self.totals.add_sample(&exporter.ledger, &ended, tick);
        exporter.write()
    }

    /// jobwatt is started again at once.
    pub fn kill_in_sample(&mut self, at: KillPoint, tick: Option<Tick>, counts: &mut FaultCounts) {
        let (sizes, mut has_lost_lines) = (JournalSizes::of(&self.folder()), false);
        match at {
            KillPoint::BeforeSample => {}
            KillPoint::BeforeSave => {
                let sample = self.read_machine();
                self.exporter.as_mut().unwrap().add_sample(&sample);
            }
            KillPoint::AfterAppend => _ = self.sample(tick),
            KillPoint::BeforeAppend | KillPoint::InAppend => {
                self.sample(tick);
                self.exporter = None;
                has_lost_lines = sizes.restore(&self.folder(), at == KillPoint::InAppend);
            }
        }
        counts.note_if(at == KillPoint::BeforeSample, "node killed before a sample");
        counts.note_if(at == KillPoint::BeforeSave, "node killed before the save");
        let before_append = at == KillPoint::BeforeAppend && has_lost_lines;
        counts.note_if(before_append, "node killed before the append");
        let in_append = at == KillPoint::InAppend && has_lost_lines;
        counts.note_if(in_append, "node killed in a line");
        counts.note_if(at == KillPoint::AfterAppend, "node killed after the append");
        self.start_jobwatt(tick);
    }
}
