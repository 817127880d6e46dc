//! Renders the shipped dashboards in Chromium with Grafana's libraries, on real stores, and checks
//! what a person would read there.

mod job_figures;
mod layout;
mod live;
mod owners;
mod played;
mod same_answers;
mod scenes;
mod viewer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use tempfile::TempDir;

use crate::support::prometheus::Prometheus;
use crate::support::store_kind::StoreKind;

/// An empty store of each kind under test.
struct EmptyStores {
    stores: Vec<(StoreKind, Prometheus)>,
    _folder: TempDir,
}

impl EmptyStores {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let start = |kind| {
            let data = folder.path().join(format!("{kind:?}"));
            (kind, Prometheus::writable(kind, &data))
        };
        Self {
            stores: StoreKind::under_test().into_iter().map(start).collect(),
            _folder: folder,
        }
    }
}

type NamedCheck<Viewer> = (&'static str, fn(&mut Viewer));

/// Pairs each function with its name.
macro_rules! named {
    ($($check:path),* $(,)?) => { [$((stringify!($check), $check as fn(&mut _))),*] };
}
use named;

/// Runs every check on every subject, and then fails with the names of those that failed. Filling a
/// store takes too long to do it for each check, and two subjects run at a time. The variable
/// `CHECKS` narrows a run to the checks whose names contain it.
fn run_checks<Subject: Sync, Viewer>(
    subjects: &[(String, Subject)],
    open: impl Fn(&Subject) -> Viewer + Sync,
    checks: &[NamedCheck<Viewer>],
) {
    let wanted = std::env::var("CHECKS").unwrap_or_default();
    let checks = Vec::from_iter(checks.iter().filter(|check| check.0.contains(&wanted)));
    assert!(!checks.is_empty(), "no check's name contains {wanted}");
    let check_each = |subjects: &[(String, Subject)]| {
        let mut failed = Vec::new();
        for (name, subject) in subjects {
            let mut viewer = open(subject);
            for (check_name, check) in &checks {
                if catch_unwind(AssertUnwindSafe(|| check(&mut viewer))).is_err() {
                    eprintln!("That was {check_name} on {name}.\n");
                    failed.push(format!("{check_name} on {name}"));
                }
            }
        }
        failed
    };
    let failed: Vec<_> = thread::scope(|scope| {
        let halves = subjects.chunks(subjects.len().div_ceil(2));
        let threads = Vec::from_iter(halves.map(|half| scope.spawn(|| check_each(half))));
        threads
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    assert!(failed.is_empty(), "failed: {failed:#?}");
}

/// Asserts that a figure is within 1% of the right one.
#[track_caller]
fn assert_close(what: &str, shown: f64, right: f64) {
    assert!(
        (shown - right).abs() <= right.abs() / 100.0,
        "{what} is {shown}, and should be {right}"
    );
}
