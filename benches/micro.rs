//! The ledger and the encoders by themselves, on simulated nodes with warm caches.
//!
//!     cargo bench --bench micro

use std::borrow::Cow;

use divan::Bencher;
use jobwatt::internals::state::State;
use jobwatt::internals::{
    Books, Config, CpuSet, Hardware, JobId, Kilohertz, Ledger, Limit, Load, Micros, Selection,
    SimNode, Snapshot, StepId, UnixMicros, response, scrape,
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
                Load { cpus, busy, clock },
            );
        }
    }
    let mut ledger = Ledger::new(Config::default(), Books::default());
    for _ in 0..15 {
        node.advance(Micros::from_secs(1));
        ledger.account(&node.sample());
    }
    (node, ledger)
}

fn account(bencher: Bencher, (mut node, mut ledger): (SimNode, Ledger)) {
    let next_sample = || {
        node.advance(Micros::from_secs(1));
        node.sample()
    };
    (bencher.with_inputs(next_sample))
        .bench_local_refs(|sample| (ledger.account(sample), ledger.accounts()));
}

#[divan::bench(args = JOBS)]
fn ledger_by_jobs(bencher: Bencher, jobs: u32) {
    account(bencher, running(jobs, 128, true));
}

#[divan::bench(args = [76, 768])]
fn ledger_of_128_unconfined_jobs_by_cpus(bencher: Bencher, cpus: u32) {
    account(bencher, running(128, cpus, false));
}

#[divan::bench(args = JOBS)]
fn state(bencher: Bencher, jobs: u32) {
    let (ledger, mut packed, mut text) = (running(jobs, 128, true).1, Vec::new(), String::new());
    let state = State {
        boot_id: None,
        cpu_model: "".into(),
        unwritten: Cow::default(),
        books: Cow::Borrowed(ledger.books()),
    };
    bencher.bench_local(|| state.encode(&mut packed, &mut text).unwrap());
}

fn snapshot(jobs: u32) -> (Snapshot, Selection) {
    let snapshot = Snapshot {
        node: Default::default(),
        accounts: running(jobs, 128, true).1.accounts(),
        sources: Vec::new(),
        limit_hits: [0; Limit::ALL.len()],
        sample_duration: Micros::ZERO,
        withheld: None,
        process: None,
        push: None,
    };
    (snapshot, Selection::new(&[], None).unwrap())
}

#[divan::bench(args = JOBS)]
fn scrape_text(bencher: Bencher, jobs: u32) {
    let ((snapshot, selection), mut text) = (snapshot(jobs), Vec::new());
    bencher.bench_local(|| {
        text.clear();
        scrape::write(&snapshot, &selection, &mut text).unwrap();
    });
}

#[divan::bench(args = JOBS)]
fn scrape_with_gzip(bencher: Bencher, jobs: u32) {
    let (snapshot, selection) = snapshot(jobs);
    let headers = [(hyper::header::ACCEPT_ENCODING, "gzip".parse().unwrap())]
        .into_iter()
        .collect();
    bencher.bench_local(|| response::metrics(&snapshot, &selection, &headers));
}
