//! Which counters a bill is made from.

/// The counters of one kind of meter, without `jobwatt_`.
pub struct Family {
    pub of_jobs: &'static str,
    /// The labels, besides the job, that it has.
    pub parts: &'static [&'static str],
    pub of_consumers: (&'static str, &'static [&'static str]),
    pub unmeasured: Option<(&'static str, &'static [&'static str])>,
    pub is_gpu: bool,
}

/// They do not overlap, so they are added up.
pub const MEASURED: &[Family] = &[
    Family {
        of_jobs: "job_energy_joules_total",
        parts: &["domain", "part"],
        of_consumers: ("node_energy_joules_total", &["consumer", "domain"]),
        unmeasured: Some(("rapl_unmeasured_seconds_total", &["domain", "package"])),
        is_gpu: false,
    },
    Family {
        of_jobs: "job_gpu_energy_joules_total",
        parts: &[],
        of_consumers: ("node_gpu_energy_joules_total", &["consumer"]),
        unmeasured: Some(("gpu_unmeasured_seconds_total", &["gpu"])),
        is_gpu: true,
    },
];

/// One meter may stand in for another, so none says by itself what is unmeasured.
pub const WHOLE_NODE: &[Family] = &[Family {
    of_jobs: "job_platform_estimate_joules_total",
    parts: &[],
    of_consumers: ("node_platform_estimate_joules_total", &["consumer"]),
    unmeasured: None,
    is_gpu: false,
}];
