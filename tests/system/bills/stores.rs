//! Loads files of OpenMetrics text into several kinds of store, and runs one check on each.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::support::exporter::http;
use crate::support::prometheus::Prometheus;
use crate::support::store_kind::StoreKind;
use crate::system::succeed;

/// The stores for a test that takes minutes on each: Debian's Prometheus, unless the variable
/// `STORES` names others.
pub fn kinds_for_long_test() -> Vec<StoreKind> {
    match std::env::var_os("STORES") {
        Some(_) => StoreKind::under_test(),
        None => vec![StoreKind::DebianPrometheus],
    }
}

/// Stores that are being filled. Prometheus opens blocks that promtool has made, and
/// VictoriaMetrics imports the text while it runs.
pub struct StoreLoader {
    opens_blocks: Vec<StoreKind>,
    importing: Vec<(StoreKind, Prometheus)>,
    folder: TempDir,
}

/// Running stores, with the flags that they have by default but for their retention.
pub struct LoadedStores {
    pub all: Vec<(StoreKind, Prometheus)>,
    _folder: TempDir,
}

fn start(kind: StoreKind, folder: &TempDir) -> (StoreKind, Prometheus) {
    let data = folder.path().join(format!("{kind:?}"));
    (kind, Prometheus::writable(kind, &data))
}

impl LoadedStores {
    /// For a history that comes by remote write.
    pub fn empty(kinds: Vec<StoreKind>) -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            all: kinds.into_iter().map(|kind| start(kind, &folder)).collect(),
            _folder: folder,
        }
    }
}

impl StoreLoader {
    pub fn new(mut kinds: Vec<StoreKind>) -> Self {
        let folder = TempDir::new().unwrap();
        let importing = kinds.extract_if(.., |kind| kind.is_victoria_metrics());
        Self {
            importing: importing.map(|kind| start(kind, &folder)).collect(),
            opens_blocks: kinds,
            folder,
        }
    }

    pub fn add(&self, text: &Path) {
        if !self.opens_blocks.is_empty() {
            let blocks = self.folder.path().join("blocks");
            let arguments = ["tsdb", "create-blocks-from", "openmetrics"];
            succeed(
                Command::new("promtool")
                    .args(arguments)
                    .args([text, &blocks]),
            );
        }
        for (_, store) in &self.importing {
            let url = format!("http://{}/api/v1/import/prometheus", store.address);
            let answer = http().post(url).send(File::open(text).unwrap()).unwrap();
            assert!(answer.status().is_success(), "{answer:?}");
        }
    }

    pub fn finish(self) -> LoadedStores {
        let (mut all, folder) = (self.importing, self.folder);
        for (_, store) in &all {
            store.flush();
        }
        for kind in self.opens_blocks {
            let data = folder.path().join(format!("{kind:?}"));
            succeed(
                Command::new("cp")
                    .arg("-rlT")
                    .args([folder.path().join("blocks"), data]),
            );
            all.push(start(kind, &folder));
        }
        all.sort_by_key(|&(kind, _)| kind);
        LoadedStores {
            all,
            _folder: folder,
        }
    }
}

/// Runs `check` on all stores side by side, each in a thread that has the store's name.
pub fn on_each<T: Send>(
    stores: &[(StoreKind, Prometheus)],
    check: impl Fn(&Prometheus) -> T + Sync,
) -> Vec<(StoreKind, T)> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(stores.iter().map(|(kind, store)| {
            let thread = thread::Builder::new().name(format!("{kind:?}"));
            (*kind, thread.spawn_scoped(scope, || check(store)).unwrap())
        }));
        let outcomes = threads
            .into_iter()
            .map(|(kind, thread)| (kind, thread.join()));
        // No store's failure is hidden by another's.
        let outcomes = Vec::from_iter(outcomes).into_iter();
        (outcomes.map(|(kind, outcome)| {
            (
                kind,
                outcome.unwrap_or_else(|_| panic!("failed on {kind:?}")),
            )
        }))
        .collect()
    })
}

/// Runs `check` on each item, in as many threads as there are CPUs. They have this thread's name.
pub fn in_parallel<T: Sync>(items: &[T], check: impl Fn(&T) + Sync) {
    let name = thread::current().name().unwrap_or_default().to_owned();
    let threads = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| {
        for share in items.chunks(items.len().div_ceil(threads)) {
            let thread = thread::Builder::new().name(name.clone());
            (thread.spawn_scoped(scope, || share.iter().for_each(&check))).unwrap();
        }
    });
}
