//! What goes wrong with the cluster roles: outages of days, SIGKILL and full disks.

use std::ops::Range;
use std::time::Duration;

use super::node::NodeKind;
use super::{DAY, HOUR, Month, Tick};
use crate::support::wait_for;

/// In each 30 days, a role is out once by itself and once with the other, over the end of a week.
pub fn outages(role: usize, last_tick: Tick, random: &mut fastrand::Rng) -> Vec<Range<Tick>> {
    let months = (0..last_tick).step_by(30 * DAY as usize);
    let days = months.flat_map(|month| [6 + 5 * role as u64, 26].map(|day| month + day * DAY));
    let outage = |day| day + random.u64(HOUR..12 * HOUR)..day + random.u64(60 * HOUR..70 * HOUR);
    let outages = days.map(outage);
    outages.filter(|it| it.end + DAY < last_tick).collect()
}

impl Month {
    pub(super) fn break_role(&mut self, index: usize) {
        let (tick, role) = (self.tick, &mut self.roles[index]);
        let is_day_of_full_disk = tick / DAY % 4 == 2 * index as u64 + 1;
        if role.outages.iter().any(|it| it.start == tick) {
            self.wait_until_collected();
            self.roles[index].kill();
        } else if role.outages.iter().any(|it| it.end == tick) {
            self.end_outage(index);
        } else if role.is_running() && is_day_of_full_disk && tick % DAY < 6 * HOUR {
            self.fill_roles_disk(index);
        } else if role.is_running() && self.random.u32(..400) == 0 {
            self.counts.note("roles killed");
            self.serve_journals(true);
            std::thread::sleep(Duration::from_millis(self.random.u64(..100)));
            self.roles[index].kill();
            self.roles[index].start();
        }
    }

    /// The disk stays full until the next wait for the journals.
    fn fill_roles_disk(&mut self, index: usize) {
        if self.tick % DAY == HOUR {
            self.roles[index].reopen();
            self.wait_until_collected();
            self.roles[index].fill_disk();
        } else if self.tick % DAY == 4 * HOUR && self.roles[index].is_disk_full {
            self.serve_journals(true);
            let role = &self.roles[index];
            wait_for("a full disk", || role.has_found_disk_full().then_some(()));
        }
    }

    /// The role is killed again and again while it catches up. The nodes wait meanwhile, so that
    /// the small journal drops nothing more.
    fn end_outage(&mut self, index: usize) {
        self.counts.note("outages of days");
        self.serve_journals(true);
        let (role, mut random) = (&mut self.roles[index], self.random.fork());
        let is_small = |node: &&super::MonthNode| node.kind == NodeKind::SmallJournal;
        let small = self.nodes.iter().find(is_small).unwrap();
        let held = small.exporter.as_ref().unwrap().entries_held();
        assert!(held[0].cursor.sequence > role.cursor(small).unwrap().sequence + 1);
        role.expected.add_hole(index, &small.totals, &held);

        role.start();
        let served = Vec::from_iter(self.nodes.iter().filter(|node| node.can_be_collected()));
        let is_behind = |role: &super::MonthRole| !served.iter().all(|it| role.has_all_of(it));
        for limit in (1..8).map(|attempt| attempt * 100) {
            std::thread::sleep(Duration::from_millis(random.u64(..limit)));
            role.kill();
            (self.counts).note_if(is_behind(role), "roles killed while catching up");
            role.start();
            if !is_behind(role) {
                break;
            }
        }
        self.wait_until_collected();
    }
}
