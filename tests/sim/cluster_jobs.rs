//! The simulated cluster's jobs are varied enough to test dashboards and commands with: some are
//! requeued, some are elements of arrays, and some have GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jobwatt::internals::cluster::{InjectedFault, SimCluster, SimClusterConfig, TrueJob, TrueRun};
use jobwatt::internals::{JobId, UnixMicros};

/// The jobs of `jobwatt demo --nodes 32` that end in its first simulated hour.
static JOBS: LazyLock<Vec<TrueJob>> = LazyLock::new(|| play(SimClusterConfig::new(32), 3_600));

fn play(config: SimClusterConfig, seconds: u64) -> Vec<TrueJob> {
    let (mut cluster, mut jobs) = (SimCluster::new(config, UnixMicros::ZERO), Vec::new());
    while cluster.second < seconds {
        cluster.advance_one_second(false);
        jobs.extend_from_slice(cluster.just_ended());
    }
    jobs
}

fn count(wanted: impl Fn(&TrueJob) -> bool) -> usize {
    JOBS.iter().filter(|job| wanted(job)).count()
}

fn end(job: &TrueJob) -> u64 {
    job.runs.last().unwrap().seconds.end
}

#[test]
fn the_demo_s_first_four_minutes_have_enough_jobs_of_each_kind() {
    let start = SimClusterConfig::new(32).warm_up_seconds;
    // A run that ended during the warm-up may never be scraped, so its job does not count.
    let is_seen = |job: &TrueJob| job.runs[0].seconds.end > start && end(job) <= start + 240;
    let seen = |kind: fn(&TrueJob) -> bool| count(|job| is_seen(job) && kind(job));
    let counts = [
        seen(|_| true),
        seen(|job| job.runs.len() > 1),
        seen(|job| job.listed.gpus.is_some()),
        seen(|job| job.listed.array.is_some()),
        seen(|job| job.listed.gpus.is_some() && job.runs.len() > 1),
        seen(|job| job.listed.gpus.is_some() && job.listed.nodes > Some(1)),
        seen(|job| job.listed.gpus.is_some_and(|held| job.gpus_used < held)),
    ];
    let least = [50, 6, 6, 3, 1, 1, 1];
    assert!(
        counts.iter().zip(&least).all(|(got, least)| got >= least),
        "{counts:?}"
    );
}

#[test]
fn the_same_settings_give_the_same_jobs() {
    let again = play(SimClusterConfig::new(32), 600);
    assert_eq!(format!("{again:?}"), format!("{:?}", &JOBS[..again.len()]));
}

#[test]
fn about_one_job_in_six_is_requeued_and_in_every_way() {
    let requeued = count(|job| job.runs.len() > 1);
    assert!((5..=7).contains(&(JOBS.len() / requeued)), "{requeued}");
    assert!(count(|job| job.runs.len() > 2) > 0);
    let has = |way: fn(&TrueRun, &TrueRun, u64) -> bool| {
        let mut pairs = JOBS.iter().flat_map(|job| job.runs.windows(2));
        pairs.any(|runs| {
            way(
                &runs[0],
                &runs[1],
                runs[1].seconds.start - runs[0].seconds.end,
            )
        })
    };
    assert!(has(|old, new, wait| old.nodes == new.nodes && wait < 10));
    assert!(has(|old, new, wait| old.nodes == new.nodes && wait > 300));
    assert!(has(|old, new, wait| old.nodes != new.nodes && wait < 10));
    assert!(has(|old, new, wait| old.nodes != new.nodes && wait > 300));
    assert!(has(|old, new, _| old.partition != new.partition));
}

#[test]
fn an_array_s_id_goes_to_its_last_element_and_some_arrays_have_gaps() {
    let mut arrays = BTreeMap::<JobId, BTreeMap<u32, &TrueJob>>::new();
    for job in JOBS.iter() {
        if let Some((array, index)) = job.listed.array {
            arrays.entry(array).or_default().insert(index, job);
        }
    }
    let (mut at_once, mut with_gap) = (0, 0);
    for (&array, elements) in &arrays {
        let (&last_index, last) = elements.last_key_value().unwrap();
        if last.listed.id != array || elements.len() <= last_index as usize {
            assert!(last.listed.id >= array, "{array} has not finished");
            continue;
        }
        let others = || elements.range(..last_index).map(|(_, job)| job);
        assert!(others().all(|job| job.listed.id > array && job.listed.user == last.listed.user));
        let start = |job: &TrueJob| job.runs[0].seconds.start;
        at_once += usize::from(others().all(|job| start(job) == start(last)));
        with_gap += usize::from(end(elements[&0]).max(end(elements[&1])) + 20 <= start(last));
    }
    assert!(at_once > 3 && with_gap > 3, "{at_once} {with_gap}");
    let ids = BTreeSet::from_iter(JOBS.iter().map(|job| job.listed.id));
    assert_eq!(ids.len(), JOBS.len());
}

#[test]
fn most_jobs_use_all_their_gpus_and_none_leaves_one_idle_for_long() {
    let all = count(|job| job.listed.gpus == Some(job.gpus_used));
    let some = count(|job| (1..job.listed.gpus.unwrap_or(0)).contains(&job.gpus_used));
    let none = count(|job| job.listed.gpus.is_some() && job.gpus_used == 0);
    assert!(
        all > 2 * (some + none) && some > 0 && none > 0,
        "{all} {some} {none}"
    );
    assert_eq!(count(|job| job.elapsed_seconds() > 25 * 60), 0);
}

#[test]
fn with_the_fault_idle_gpu_an_endless_job_uses_one_of_its_four_gpus() {
    let config = SimClusterConfig {
        faults: InjectedFault::named("idle-gpu").unwrap().to_vec(),
        ..SimClusterConfig::new(1)
    };
    let mut cluster = SimCluster::new(config, UnixMicros::ZERO);
    (1..=3_600).for_each(|second| cluster.advance_one_second(second % 10 == 0));
    let jobs = cluster.nodes().next().unwrap().1.unwrap().ledger.jobs;
    let figures = jobs.iter().map(|job| {
        let resources = job.resources;
        (job.end, resources.gpus_held, resources.gpus_used)
    });
    assert_eq!(Vec::from_iter(figures), [(None, Some(4), Some(1))]);
    assert_eq!(InjectedFault::named("all").unwrap().len(), 5);
}
