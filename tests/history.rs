//! What the cluster role remembers from one poll to the next.

use jobwatt::internals::history::History;
use jobwatt::internals::{Answer, Listing, Micros, UnixMicros, parse};

use crate::listings::text_node;

#[derive(Default)]
struct Polls {
    last: Option<Listing>,
}

impl Polls {
    fn poll(&mut self, second: u64, nodes: &str, jobs: &str) -> &Listing {
        let answer = Answer {
            method: String::new(),
            nodes: parse::nodes(nodes.as_bytes(), 99).unwrap(),
            jobs: parse::json_jobs(format!(r#"{{"jobs":[{jobs}]}}"#).as_bytes(), 99).unwrap(),
        };
        let history = History {
            linger: Micros::from_secs(300),
            excluded: Vec::new(),
        };
        let earlier = self.last.as_ref();
        let listing = history.listing(answer, earlier, UnixMicros::from_secs(second));
        self.last.insert(listing)
    }

    fn drain_start(
        &mut self,
        second: u64,
        state: &str,
        stated: Option<u64>,
        cpus: u32,
    ) -> Option<u64> {
        let reason = stated.map_or(String::new(), |at| format!("   Reason=x [root@{at}]\n"));
        let node =
            text_node("n1", state, &reason).replace("CPUAlloc=0", &format!("CPUAlloc={cpus}"));
        let start = self.poll(second, &node, "").nodes.read[0].drain_start;
        start.map(|start| start.seconds() as u64)
    }

    /// The ids that are listed, with their node counts.
    fn jobs(&mut self, second: u64, jobs: &[(u32, &str, u64, u32)]) -> Vec<(u32, Option<u32>)> {
        let job = |(id, state, end, nodes): &(u32, &str, u64, u32)| {
            format!(
                r#"{{"job_id":{id},"job_state":"{state}","start_time":1,"end_time":{end},"node_count":{nodes},"nodes":"n1"}}"#
            )
        };
        let jobs = jobs.iter().map(job).collect::<Vec<_>>().join(",");
        let listing = self.poll(second, &text_node("n1", "IDLE", ""), &jobs);
        listing
            .jobs
            .read
            .iter()
            .map(|job| (job.id.0, job.nodes))
            .collect()
    }
}

#[test]
fn a_drain_s_start_outlasts_an_edited_or_lost_reason() {
    let mut polls = Polls::default();
    assert_eq!(
        polls.drain_start(1_000, "MIXED+DRAIN", Some(400), 2),
        Some(400)
    );
    assert_eq!(
        polls.drain_start(1_030, "IDLE+DRAIN", Some(1_020), 0),
        Some(400)
    );
    assert_eq!(
        polls.drain_start(1_060, "ALLOCATED+DRAIN+POWER", None, 4),
        Some(400)
    );
}

#[test]
fn a_second_drain_has_its_own_start() {
    let mut polls = Polls::default();
    assert_eq!(
        polls.drain_start(1_000, "IDLE+DRAIN", Some(400), 0),
        Some(400)
    );
    assert_eq!(polls.drain_start(1_030, "IDLE", Some(400), 0), None);
    // The old reason is still there, and says nothing of this drain.
    assert_eq!(
        polls.drain_start(1_060, "IDLE+DRAIN", Some(400), 0),
        Some(1_060)
    );
    // Resumed, given a job and drained again between two polls.
    assert_eq!(
        polls.drain_start(1_090, "MIXED+DRAIN", Some(1_080), 2),
        Some(1_080)
    );
    // Or during an outage.
    assert_eq!(
        polls.drain_start(9_000, "MIXED+DRAIN", Some(8_000), 1),
        Some(8_000)
    );
}

#[test]
fn an_ended_job_lingers_however_long_slurm_keeps_it() {
    let mut polls = Polls::default();
    let long_ago = (1, "COMPLETED", 100, 1);
    let listed = polls.jobs(
        1_000,
        &[long_ago, (2, "RUNNING", 9_000, 4), (3, "FAILED", 990, 1)],
    );
    assert_eq!(listed, [(2, Some(4)), (3, Some(1))]);
    assert_eq!(
        polls.jobs(1_030, &[long_ago, (2, "COMPLETING", 1_020, 1)]),
        listed
    );
    assert_eq!(polls.jobs(1_060, &[long_ago]), listed);
    assert_eq!(polls.jobs(1_300, &[]), listed);
    assert_eq!(polls.jobs(1_390, &[]), [(2, Some(4))]);
    assert_eq!(polls.jobs(1_420, &[]), []);
    assert_eq!(polls.jobs(1_450, &[(5, "COMPLETING", 500, 1)]), [(5, None)]);
    assert_eq!(
        polls.jobs(1_480, &[(5, "STAGE_OUT", 500, 1)]),
        [(5, Some(1))]
    );
    assert_eq!(
        polls.jobs(1_800, &[(5, "STAGE_OUT", 500, 1)]),
        [(5, Some(1))]
    );
    // It ran while no poll worked.
    assert_eq!(
        polls.jobs(5_000, &[(4, "COMPLETED", 2_000, 1)]),
        [(4, Some(1))]
    );
}
