//! Compares what the built program says of each history with what the ledgers and Slurm know.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jobwatt::internals::UnixMicros;
use serde_json::Value;

use super::ledgers::{Charged, ExpectedHistory, NodeTick};
use super::node::NodeKind;
use super::role::MonthRole;
use super::scheduler::ScheduledRun;
use super::{DAY, Month, SLOT, TICK_SECONDS, Tick, time_of};
use crate::support::assert_near;
use crate::support::command_output::number;

/// Microjoules by a row's name. Those without any are left out.
type RowSums = BTreeMap<String, i64>;

fn sums(amounts: impl IntoIterator<Item = (String, i64)>) -> RowSums {
    let mut sums = RowSums::new();
    for (name, microjoules) in amounts {
        *sums.entry(name).or_default() += microjoules;
    }
    sums.retain(|_, sum| *sum != 0);
    sums
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn account_of_row(row: &Value) -> String {
    let name = row["account"].as_str().or(row["kind"].as_str());
    name.unwrap().into()
}

fn job_of_row(row: &Value) -> String {
    match row["user"].as_str() {
        Some(user) => format!("{} {user} {}", row["job_id"], account_of_row(row)),
        None => account_of_row(row),
    }
}

fn account_of_run(run: &ScheduledRun) -> String {
    run.listed.account.clone()
}

fn job_of_run(run: &ScheduledRun) -> String {
    let job = &run.listed;
    format!("{} {} {}", job.id, job.user, job.account)
}

fn billed<'a>(bills: impl IntoIterator<Item = &'a Value>, name: fn(&Value) -> String) -> RowSums {
    let rows = bills.into_iter().flat_map(|bill| list(&bill["rows"]));
    sums(rows.map(|row| (name(row), row["energy_microjoules"].as_i64().unwrap_or(0))))
}

#[track_caller]
fn assert_same(what: &str, actual: &RowSums, expected: &RowSums) {
    let names = BTreeSet::from_iter(actual.keys().chain(expected.keys()));
    let pairs = names
        .iter()
        .map(|&it| (it, actual.get(it), expected.get(it)));
    let differences = Vec::from_iter(pairs.filter(|(_, actual, expected)| actual != expected));
    assert!(differences.is_empty(), "{what}: {differences:?}");
}

fn ticks_of(day: u64) -> Range<Tick> {
    day * DAY + 1..(day + 1) * DAY + 1
}

/// A hole is known to the quarter hour before it and the one after.
fn is_near_hole(expected: &ExpectedHistory, ticks: &Range<Tick>) -> bool {
    let is_near = |it: &Range<Tick>| it.start < ticks.end + SLOT && ticks.start < it.end + SLOT;
    expected.holes.iter().any(is_near)
}

/// The seconds that a run spent on its nodes in the ticks that `counts`, which is given the node.
fn seconds_of(
    run: &ScheduledRun,
    ticks: &Range<Tick>,
    counts: impl Fn(usize, Tick) -> bool,
) -> u64 {
    let second = |time: Option<UnixMicros>| time.unwrap().since(time_of(0)).0 / 1_000_000;
    let (start, end) = (second(run.listed.start), second(run.listed.end));
    let (first, last) = (start / TICK_SECONDS + 1, end / TICK_SECONDS + 1);
    let in_tick = |tick: Tick| {
        let nodes = run.places.iter().filter(|place| counts(place.0, tick));
        let seconds = end.min(tick * TICK_SECONDS) - start.max((tick - 1) * TICK_SECONDS);
        nodes.count() as u64 * seconds
    };
    (first.max(ticks.start)..(last + 1).min(ticks.end))
        .map(in_tick)
        .sum()
}

impl Month {
    pub(super) fn check(&mut self) {
        let small = (self.nodes.iter()).position(|node| node.kind == NodeKind::SmallJournal);
        for role in &mut self.roles {
            for tick in role.expected.holes.iter().cloned().flatten() {
                role.expected.ticks[small.unwrap()][tick as usize].has_rows = false;
            }
        }
        let days = 0..self.last_tick / DAY;
        let daily = self.roles.each_ref().map(|role| {
            let of_day = |day| role.report(day..day + 1, "--by job");
            Vec::from_iter(days.clone().map(of_day))
        });
        for (role, daily) in self.roles.iter().zip(&daily) {
            self.check_energy(role, daily);
            self.check_jobs(role);
            for day in days.clone() {
                self.check_losses(&role.expected, day, &daily[day as usize]);
            }
            let has_corrections = |bill: &Value| !list(&bill["corrections"]).is_empty();
            let is_corrected = role.closed_weeks.iter().any(has_corrections);
            self.counts
                .note_if(is_corrected, "histories with corrections");
        }
        let [one, other] = self.roles.each_ref().map(|role| &role.expected);
        for day in days {
            let (ticks, bills) = (ticks_of(day), daily.each_ref().map(|it| &it[day as usize]));
            let rows_of = |expected: &ExpectedHistory| {
                // A cut may cost one role the rows of a run that ended just before midnight.
                let near = ticks.start as usize - 1..ticks.end as usize;
                let all = expected.ticks.iter().flat_map(|it| &it[near.clone()]);
                Vec::from_iter(all.map(|tick| tick.has_rows))
            };
            let must_agree = rows_of(one) == rows_of(other)
                && !self.roles.iter().any(|it| it.was_out_in(&ticks));
            if must_agree {
                let [one, other] = bills.map(|bill| billed([bill], job_of_row));
                assert_same(&format!("the two histories on day {day}"), &one, &other);
            }
            (self.counts).note_if(must_agree, "days on which the histories agree");
            let is_clean = bills.iter().all(|it| list(&it["warnings"]).is_empty());
            self.counts.note_if(is_clean, "days without a warning");
        }
    }

    fn expected(
        &self,
        role: &MonthRole,
        which: usize,
        name: fn(&ScheduledRun) -> String,
    ) -> RowSums {
        sums(
            role.expected
                .energy
                .iter()
                .map(|(charged, energy)| match charged {
                    Charged::Run(run) => (name(&self.scheduler.runs[*run]), energy[which]),
                    Charged::Overhead(consumer) => (consumer.to_string(), energy[which]),
                }),
        )
    }

    fn check_energy(&self, role: &MonthRole, daily: &[Value]) {
        let days = 0..self.last_tick / DAY;
        let of_month = |flags, name| billed([&role.report(days.clone(), flags)], name);
        let by_job = self.expected(role, 0, job_of_run);
        assert_same("jobs", &of_month("--by job", job_of_row), &by_job);
        assert_same("the days' sum", &billed(daily, job_of_row), &by_job);
        let by_account = self.expected(role, 0, account_of_run);
        assert_same("accounts", &of_month("", account_of_row), &by_account);
        let whole_node = of_month("--whole-node --by job", job_of_row);
        assert_same(
            "whole nodes",
            &whole_node,
            &self.expected(role, 1, job_of_run),
        );

        let rest = role.report(7 * role.closed_weeks.len() as u64..days.end, "");
        let bills = role.closed_weeks.iter().chain([&rest]);
        let corrections = bills.clone().flat_map(|bill| list(&bill["corrections"]));
        let invoiced = billed(bills.chain(corrections), account_of_row);
        assert_same("closed weeks and corrections", &invoiced, &by_account);
        for (week, bill) in (0..).zip(&role.closed_weeks) {
            assert_eq!(&role.report(7 * week..7 * week + 7, ""), bill);
        }
    }

    /// `jobwatt job` shows the last job with an id, with all its runs.
    fn check_jobs(&self, role: &MonthRole) {
        let mut by_id = BTreeMap::<_, Vec<usize>>::new();
        for (index, run) in self.scheduler.runs.iter().enumerate() {
            let runs = by_id.entry(run.listed.id).or_default();
            runs.retain(|&it| self.scheduler.runs[it].listed.user == run.listed.user);
            runs.push(index);
        }
        for (id, runs) in by_id.iter().filter(|(_, runs)| runs.len() > 1).take(10) {
            let energy = |&run: &usize| role.expected.energy.get(&Charged::Run(run));
            let microjoules: i64 = runs.iter().filter_map(energy).map(|it| it[0]).sum();
            let job = role.run(&format!("job {id}"));
            let joules = job["total"]["energy_joules"].as_f64().unwrap_or(0.0);
            assert_near(joules, microjoules as f64 / 1e6, 1e-6);
            let last = &self.scheduler.runs[*runs.last().unwrap()].listed;
            assert_eq!(job["account"], last.account, "{job}");
        }
    }

    fn skipped_within(&self, times: Range<UnixMicros>) -> u64 {
        let [start, end] = [times.start, times.end].map(|it| it.since(time_of(0)).0 / 1_000_000);
        let overlap = |it: &Range<u64>| it.end.min(end).saturating_sub(it.start.max(start));
        self.skipped_seconds.iter().map(overlap).sum()
    }

    fn check_losses(&self, expected: &ExpectedHistory, day: u64, bill: &Value) {
        let (ticks, warnings) = (ticks_of(day), bill["warnings"].to_string());
        let at = |node: usize, tick: Tick| expected.ticks[node][tick as usize];
        let is_unmeasured = |it: &NodeTick| it.is_unwatched || (it.seemed_on && !it.has_rows);
        let all = (0..self.nodes.len()).flat_map(|node| ticks.clone().map(move |it| at(node, it)));
        let skipped = self.skipped_within(time_of(day * DAY)..time_of((day + 1) * DAY));
        let unmeasured = (all.filter(is_unmeasured).count() as u64 * TICK_SECONDS + skipped) as f64;
        let is_near_hole = is_near_hole(expected, &ticks);
        let slack = if is_near_hole { 1_801.0 } else { 1.0 };
        let excess = number(&bill["unmeasured_node_hours"]) * 3_600.0 - unmeasured;
        assert!(
            (-1.0..slack).contains(&excess),
            "day {day} has {unmeasured} s unmeasured, and its report {excess} s more"
        );
        let has_hole = (expected.holes.iter().cloned().flatten()).any(|it| ticks.contains(&it));
        let tells_of_hole = warnings.contains("The journals of smalljournal lost");
        assert!(
            tells_of_hole == has_hole || (tells_of_hole && is_near_hole),
            "day {day}: {warnings}"
        );

        // For each job, the seconds in all, without rows, without jobwatt, and that a clock skipped.
        let mut seconds = BTreeMap::<String, [u64; 4]>::new();
        for run in &self.scheduler.runs {
            let all = seconds_of(run, &ticks, |_, _| true);
            if all > 0 {
                let sums = seconds.entry(job_of_run(run)).or_default();
                sums[0] += all;
                sums[1] += seconds_of(run, &ticks, |node, tick| !at(node, tick).has_rows);
                sums[2] += seconds_of(run, &ticks, |node, tick| at(node, tick).is_unwatched);
                if (run.places.iter()).any(|it| self.nodes[it.0].kind == NodeKind::BadClock) {
                    sums[3] +=
                        self.skipped_within(run.listed.start.unwrap()..run.listed.end.unwrap());
                }
            }
        }
        let rows = BTreeMap::from_iter(list(&bill["rows"]).iter().map(|it| (job_of_row(it), it)));
        for (job, [all, without_rows, unwatched, skipped]) in seconds {
            let doubts = rows.get(&job).map_or(&[][..], |row| list(&row["doubts"]));
            let has = |doubt: &str| doubts.contains(&doubt.into());
            // A report leaves out doubts about less than 5 s or 0.1% of the time.
            let matters = |seconds: u64| seconds > (all / 500).max(10);
            let is_right = match (without_rows, unwatched) {
                _ if matters(without_rows) => has("unreported"),
                _ if matters(unwatched) => !doubts.is_empty(),
                (0, 0) if skipped == 0 => {
                    is_near_hole || !(has("unreported") || has("from_records"))
                }
                _ => true,
            };
            assert!(
                is_right,
                "day {day}: job {job} has {doubts:?} for {without_rows} s without rows and {unwatched} s without jobwatt"
            );
        }
        let has_loss = unmeasured > 0.0 || is_near_hole || warnings.contains("unreported");
        if !has_loss {
            self.check_is_clean(day, bill);
        }
    }

    /// A kill loses no energy. But the share of a job that began or ended just before is an estimate.
    fn check_is_clean(&self, day: u64, bill: &Value) {
        let is_estimated = |run: &ScheduledRun| {
            let tick_of =
                |time: UnixMicros| time.since(time_of(0)).0 / 1_000_000 / TICK_SECONDS + 1;
            let ticks = [run.listed.start, run.listed.end].map(|time| tick_of(time.unwrap()));
            let nodes = run.places.iter().map(|place| &self.nodes[place.0]);
            let mut kills = nodes.flat_map(|node| &node.ticks_with_lost_readings);
            kills.any(|tick| ticks.contains(tick))
        };
        for row in list(&bill["rows"]) {
            let mut runs = self.scheduler.runs.iter();
            let is_right = list(&row["doubts"]).iter().all(|doubt| {
                doubt == "estimated"
                    && runs.any(|run| job_of_run(run) == job_of_row(row) && is_estimated(run))
            });
            assert!(is_right, "day {day}: {row}");
        }
        for warning in list(&bill["warnings"]) {
            let text = warning.as_str().unwrap();
            assert!(text.contains("is marked estimated"), "day {day}: {text}");
        }
    }
}
