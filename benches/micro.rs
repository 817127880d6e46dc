//! Times the ledger, the saving of its state and the scrape's encoder, each by itself, on simulated
//! nodes with warm caches.
//!
//!     cargo bench --bench micro

use std::borrow::Cow;

use divan::Bencher;
use jobwatt::internals::state::SavedState;
use jobwatt::internals::{
    CpuSet, Hardware, JobId, Kilohertz, Ledger, LedgerConfig, LedgerState, Limit, MetricSelection,
    Micros, SimNode, Snapshot, StepId, StepLoad, UnixMicros, response, scrape,
};

const JOBS: [u32; 3] = [1, 128, 1_280];

fn main() {
    divan::main();
}

/// Each job has three steps, of which one works. A confined job has one CPU.
fn running(jobs: u32, cpus: u32, confined: bool) -> (SimNode, Ledger) {
    let hardware = Hardware {
        cpus_per_socket: cpus / 2,
        busy_watts: [100.0 / f64::from(cpus), 0.01],
        ..Hardware::default()
    };
    let mut node = SimNode::boot(hardware, UnixMicros::ZERO);
    for job in 0..jobs {
        let cpus: CpuSet = (0..cpus)
            .filter(|cpu| !confined || *cpu == job % cpus)
            .collect();
        node.start_job(JobId(job), &cpus);
        for (step, busy) in [(0, 0.0), (1, 0.0), (2, 0.01)] {
            let (cpus, clock) = (cpus.clone(), Kilohertz(2_500_000));
            node.start_step(
                JobId(job),
                StepId::Numbered(step),
                StepLoad { cpus, busy, clock },
            );
        }
    }
    let mut ledger = Ledger::new(LedgerConfig::default(), LedgerState::default());
    for _ in 0..15 {
        node.advance(Micros::from_secs(1));
        ledger.add_sample(&node.sample());
    }
    (node, ledger)
}

fn bench_sample(bencher: Bencher, (mut node, mut ledger): (SimNode, Ledger)) {
    let next_sample = || {
        node.advance(Micros::from_secs(1));
        node.sample()
    };
    (bencher.with_inputs(next_sample))
        .bench_local_refs(|sample| (ledger.add_sample(sample), ledger.snapshot()));
}

#[divan::bench(args = JOBS)]
fn ledger_by_jobs(bencher: Bencher, jobs: u32) {
    bench_sample(bencher, running(jobs, 128, true));
}

#[divan::bench(args = [76, 768])]
fn ledger_of_128_unconfined_jobs_by_cpus(bencher: Bencher, cpus: u32) {
    bench_sample(bencher, running(128, cpus, false));
}

#[divan::bench(args = JOBS)]
fn state(bencher: Bencher, jobs: u32) {
    let (ledger, mut packed, mut text) = (running(jobs, 128, true).1, Vec::new(), String::new());
    let state = SavedState {
        journal: None,
        boot_id: None,
        cpu_model: "".into(),
        unwritten: Cow::default(),
        ledger: Cow::Borrowed(ledger.state()),
    };
    bencher.bench_local(|| state.encode(&mut packed, &mut text).unwrap());
}

fn snapshot(jobs: u32) -> (Snapshot, MetricSelection) {
    let snapshot = Snapshot {
        node: Default::default(),
        ledger: running(jobs, 128, true).1.snapshot(),
        sources: Vec::new(),
        limit_hits: [0; Limit::ALL.len()],
        sample_duration: Micros::ZERO,
        withheld: None,
        process: None,
    };
    (snapshot, MetricSelection::new(&[], None).unwrap())
}

#[divan::bench(args = JOBS)]
fn scrape_text(bencher: Bencher, jobs: u32) {
    let ((snapshot, selection), mut text) = (snapshot(jobs), Vec::new());
    bencher.bench_local(|| {
        text.clear();
        scrape::write(&snapshot, None, &selection, &mut text).unwrap();
    });
}

#[divan::bench(args = JOBS)]
fn scrape_with_gzip(bencher: Bencher, jobs: u32) {
    let (snapshot, selection) = snapshot(jobs);
    let headers = [(hyper::header::ACCEPT_ENCODING, "gzip".parse().unwrap())]
        .into_iter()
        .collect();
    bencher.bench_local(|| response::metrics(&snapshot, None, &selection, &headers));
}
