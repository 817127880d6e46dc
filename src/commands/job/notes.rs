//! Says in words what is worth knowing about a job although its figures are right. Unlike a
//! warning, a note leaves the exit code as it is.

use super::resources::GpuCounts;
use super::warnings::nodes_where;
use crate::commands::terminal::count;
use crate::query::{JobUsage, history};

pub fn of_job(job: &JobUsage, gpus: GpuCounts) -> Vec<String> {
    let corrected = nodes_where(job, |node| node.is_dram_corrected).map(|nodes| {
        format!("The kernel on {nodes} shows a quarter of the memory's energy, and jobwatt has corrected that. Update it to Linux 6.1, or to one with that fix.")
    });
    let unlisted = (job.source == history::SOURCE && job.progress.is_none()).then(|| {
        "Only nodes have reported this job, and Slurm has not, so its owner, state and number of nodes are unknown.".into()
    });
    let notes = [unused_gpus(job, gpus), corrected, unlisted];
    notes.into_iter().flatten().collect()
}

fn unused_gpus(job: &JobUsage, gpus: GpuCounts) -> Option<String> {
    let unused = Some(gpus.unused()).filter(|&unused| unused > 0)?;
    let held = count(gpus.held? as usize, "GPU");
    let finding = match job.nodes.values().any(|node| node.is_running) {
        true => format!("The job holds {held}, and has yet to use {unused} of them."),
        false => format!("The job held {held}, and never used {unused} of them."),
    };
    let cost = match nodes_where(job, |node| node.resources.gpus_held.is_none()) {
        Some(nodes) => format!(
            "Its energy leaves out the unused GPUs on {nodes}, unless jobwatt's prolog named them there."
        ),
        None => "Its energy includes the unused GPUs.".into(),
    };
    Some(format!("{finding} {cost}"))
}
