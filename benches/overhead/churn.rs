//! Checks that jobwatt leaks no file descriptors, inotify watches or memory while jobs start and
//! end as fast as the machine can run them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::cost::{cpu_millis, mebibytes};
use crate::support::exporter::Exporter;
use crate::support::real_node::{
    SimulatedMeter, TestCgroups, command_with_default_sampling, metered_tree,
};

/// Runs jobs of three steps, one after another, for `seconds`. It prints jobwatt's use of resources
/// after each tenth of that time, and returns whether the use stayed level.
pub fn leaves_nothing(seconds: u64) -> bool {
    let (tree, cgroups) = (metered_tree(), TestCgroups::of_newest_version());
    let _meter = SimulatedMeter::drive(&tree);
    let exporter = Exporter::start(&mut command_with_default_sampling(&tree, &cgroups.top));
    let (handles_before, began) = (exporter.cgroup_handles(), Instant::now());
    let (mut jobs, mut memory, mut handles_are_steady) = (0, Vec::new(), true);
    println!(
        "\n| Seconds | Jobs | Cgroup descriptors | Watches | Memory, MiB | CPU, ms/s |\n|---|---|---|---|---|---|"
    );
    for tenth in 1..=10 {
        let (since, cpu_before) = (Instant::now(), cpu_millis(&exporter.process));
        while began.elapsed() < Duration::from_secs(seconds) * tenth / 10 {
            jobs += 1;
            for step in ["batch", "0", "1"] {
                cgroups.run_step(&format!("job_{jobs}/step_{step}"), 0.01);
            }
            cgroups.remove(&format!("job_{jobs}"));
        }
        let cpu = (cpu_millis(&exporter.process) - cpu_before) / since.elapsed().as_secs_f64();
        // This leaves time for a sample, in which jobwatt lets go of the last job's cgroups.
        sleep(Duration::from_secs(6));
        exporter.scrape();
        let (handles, resident) = (
            exporter.cgroup_handles(),
            mebibytes(&exporter.process, "VmRSS:"),
        );
        println!(
            "| {} | {jobs} | {} | {} | {resident:.1} | {cpu:.1} |",
            began.elapsed().as_secs(),
            handles.open_files,
            handles.inotify_watches
        );
        handles_are_steady &= handles == handles_before;
        memory.push(resident);
    }
    // Memory grows in the first minutes, as the lists of ended jobs fill. So the end is compared
    // with the middle, and may be less than 5% above it.
    handles_are_steady && memory[9] < memory[4] * 1.05
}
