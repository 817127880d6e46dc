//! Says what one job of a history used on each node.
//!
//! A *run* is one start of a job as Slurm has it, and a *node run* is what one node saw of a run.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{SOURCE, location};
use crate::history::{
    HistoryReader, NodeRun, NodeRunWithUsage, StoredJob, StoredRun, StoredRunState, StoredStep,
};
use crate::model::readable::first_few;
use crate::model::{HostMemory, JobResources, MeterKind, Microjoules, Micros, Slot, UnixMicros};
use crate::query::job_usage::{
    CpusOverRuns, JobOnNode, JobProgress, JobUsage, OwnerEnergy, RunCounts, SlotEnergy, SlurmLabels,
};
use crate::query::usage_totals::{ElapsedBounds, RunTime, UsageTotals, add_known};

pub fn usage_of(history: &HistoryReader, job: &StoredJob) -> Result<JobUsage> {
    let latest = job.runs.last();
    let is_running = latest.is_some_and(|run| run.state == StoredRunState::Running);
    let is_reported = |run: &&StoredRun| {
        job.node_runs
            .iter()
            .any(|it| it.has_usage() && it.run_start == Some(run.start))
    };
    let mut usage = JobUsage {
        id: job.id,
        source: SOURCE,
        location: location([history]),
        labels: latest.map(|run| labels(history, run)).unwrap_or_default(),
        allocated_nodes: job
            .runs
            .iter()
            .filter_map(|run| run.nodes)
            .min()
            .map(|count| count as usize),
        gpus_by_slurm: latest.and_then(|run| run.gpus),
        run_counts: latest.map(|_| RunCounts {
            started: job.runs.len(),
            reported: job.runs.iter().filter(is_reported).count(),
        }),
        // A node first reports a run at the end of a quarter hour.
        is_starting: is_running
            && latest
                .zip(history.last_poll())
                .is_some_and(|(run, now)| now < Slot::containing(run.start).next().next().start()),
        ..JobUsage::default()
    };
    let (mut by_slot, mut by_node) = (
        BTreeMap::<Slot, SlotEnergy>::new(),
        BTreeMap::<_, Vec<_>>::new(),
    );
    for node_run in job.node_runs.iter().filter(|it| it.has_usage()) {
        let stored = history.usage_of(node_run)?;
        for (slot, amounts) in &stored.by_slot {
            let energy = by_slot.entry(*slot).or_default();
            energy.measured_joules += amounts.microjoules(false) as f64 / 1e6;
            if node_run.platform.is_some() {
                energy.whole_node_joules += amounts.microjoules(true) as f64 / 1e6;
            }
        }
        if let Some(joules) = run_totals(node_run).measured_joules() {
            let owner = history.owner(node_run.owner);
            let name = |name: Option<&str>| name.filter(|name| !name.is_empty()).map(String::from);
            let energy = OwnerEnergy {
                user: name(owner.map(|owner| &*owner.user)),
                account: name(owner.map(|owner| &*owner.account)),
                partition: name(owner.map(|owner| &*owner.partition)),
                energy_joules: joules,
            };
            energy.add_to(&mut usage.energy_by_owner);
        }
        by_node
            .entry(stored.node.clone())
            .or_default()
            .push((node_run, stored));
    }
    let mut awaited = Vec::new();
    for (name, node_runs) in by_node {
        let mut node = on_node(&node_runs, &job.runs);
        // Slurm knows that a run is over even if its node never says so.
        let is_over = |it: &NodeRun| {
            job.runs
                .iter()
                .any(|run| it.run_start == Some(run.start) && run.state != StoredRunState::Running)
        };
        let unfinished = || {
            node_runs
                .iter()
                .map(|(it, _)| *it)
                .filter(|it| !it.has_ended)
        };
        node.is_running = unfinished().any(|it| !is_over(it));
        awaited.extend(unfinished().any(is_over).then(|| name.clone()));
        usage.nodes.insert(name, node);
    }
    let latest_row = job
        .node_runs
        .iter()
        .filter(|it| it.has_usage())
        .map(|it| it.end)
        .max();
    if !awaited.is_empty() {
        usage.warnings.push(format!("The job has ended, but its last usage on {} has not been collected, so its figures are too low. A node that is on delivers it within a minute.", first_few(&awaited)));
    }
    usage.progress = latest.map(|run| JobProgress {
        state: match &run.outcome {
            _ if is_running => "RUNNING".into(),
            Some(outcome) => outcome.clone(),
            None => "ENDED".into(),
        },
        start: job.runs[0].start.seconds(),
        polled: history.last_poll().map(UnixMicros::seconds),
        is_awaited: is_running || !awaited.is_empty(),
        usage_until: latest_row.filter(|_| is_running).map(UnixMicros::seconds),
    });
    usage.energy_by_slot = Some(by_slot);
    Ok(usage)
}

fn labels(history: &HistoryReader, run: &StoredRun) -> SlurmLabels {
    let owner = history.owner(run.owner).cloned().unwrap_or_default();
    let known = |name: &str| (!name.is_empty()).then(|| name.to_owned());
    SlurmLabels {
        array_id: run.array_name(),
        het_id: run.het_name(),
        name: run.name.clone(),
        user: known(&owner.user),
        account: known(&owner.account),
        partition: known(&owner.partition),
    }
}

fn on_node(node_runs: &[(&NodeRun, NodeRunWithUsage)], runs: &[StoredRun]) -> JobOnNode {
    let mut node = JobOnNode::default();
    let mut by_step = BTreeMap::<&str, Vec<UsageTotals>>::new();
    for (run, stored) in node_runs {
        by_step.entry("").or_default().push(run_totals(run));
        for step in &stored.steps {
            by_step
                .entry(&step.step)
                .or_default()
                .push(step_totals(step));
        }
        let bytes = |bytes: Option<i64>| bytes.map(|bytes| bytes as u64);
        node.cpus = Some(run.cpus.into());
        add_known(
            &mut node.allocated_cpu_seconds,
            Some(run.elapsed.times(run.cpus).seconds()),
        );
        node.resources.raise_to(JobResources {
            gpus_held: run.gpus_held,
            gpus_used: run.gpus_used,
            gpu_memory_peak: bytes(run.gpu_memory_peak),
            memory: HostMemory {
                peak: bytes(run.memory_peak),
                limit: bytes(run.memory_limit),
            },
        });
        node.is_dram_corrected |= run.is_dram_corrected;
        node.is_cut_off |= run.is_cut_off;
        node.is_unconfined |= !run.unconfined.is_zero();
        node.estimated_seconds += run.estimated.seconds();
    }
    for (step, all) in by_step {
        *node.totals_mut(step) = UsageTotals::sum(&all);
    }
    let elapsed: Micros = node_runs.iter().map(|(run, _)| run.elapsed).sum();
    node.totals.monotonic_elapsed = Some(ElapsedBounds::exactly(elapsed.seconds()));
    node.cpus_by_slurm = cpus_by_slurm(runs);
    node
}

fn cpus_by_slurm(runs: &[StoredRun]) -> Option<CpusOverRuns> {
    let on_each_node = |run: &StoredRun| {
        Some(f64::from(run.cpus?) / f64::from(run.nodes.filter(|&nodes| nodes > 0)?))
    };
    let seconds = |run: &StoredRun| run.last_seen.since(run.start).seconds().max(1.0);
    let cpu_seconds: Option<f64> = runs
        .iter()
        .map(|run| Some(on_each_node(run)? * seconds(run)))
        .sum();
    Some(CpusOverRuns {
        latest: on_each_node(runs.last()?)?,
        mean: cpu_seconds? / runs.iter().map(seconds).sum::<f64>(),
    })
}

fn run_totals(run: &NodeRun) -> UsageTotals {
    let mut totals = step_totals(&StoredStep {
        node_run: run.id,
        step: String::new(),
        start: run.start,
        elapsed: run.elapsed,
        unmeasured: run.rapl_unmeasured,
        package: run.package,
        dram: run.dram,
        gpu: run.gpu,
        gpu_unmeasured: run.gpu_unmeasured,
        cpu: run.cpu,
        kilohertz: run.kilohertz,
    });
    add_energy(
        &mut totals,
        MeterKind::Platform,
        MeterKind::Platform.name(),
        run.platform,
    );
    totals.gpu_busy_seconds = run.gpu_busy.map(Micros::seconds);
    totals.cpu_waste_joules = run.cpu_waste.map(Microjoules::joules);
    totals.gpu_waste_joules = run.gpu_waste.map(Microjoules::joules);
    totals.meter_mut(MeterKind::Platform).unmeasured_seconds = run.platform_unmeasured.seconds();
    totals
}

fn step_totals(step: &StoredStep) -> UsageTotals {
    let mut totals = UsageTotals::default();
    add_energy(&mut totals, MeterKind::Rapl, "package", step.package);
    add_energy(&mut totals, MeterKind::Rapl, "dram", step.dram);
    add_energy(&mut totals, MeterKind::Gpu, MeterKind::Gpu.name(), step.gpu);
    totals.meter_mut(MeterKind::Gpu).unmeasured_seconds = step.gpu_unmeasured.seconds();
    totals.cpu_seconds = step.cpu.map(Micros::seconds);
    totals.hertz = step.kilohertz.map(|kilohertz| f64::from(kilohertz) * 1e3);
    totals.measured_seconds = Some((step.elapsed - step.unmeasured).seconds());
    totals.runs = vec![RunTime {
        start: step.start.seconds(),
        end: (step.start + UnixMicros(step.elapsed.0)).seconds(),
    }];
    totals
}

fn add_energy(
    totals: &mut UsageTotals,
    kind: MeterKind,
    domain: &str,
    energy: Option<Microjoules>,
) {
    if let Some(energy) = energy {
        totals.meter_mut(kind).add_joules(domain, energy.joules());
    }
}
