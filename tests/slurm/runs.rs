//! What the history needs to know of a run, from squeue, slurmrestd and sacct.

use jobwatt::internals::poll_memory::PollMemory;
use jobwatt::internals::{Entries, JobId, Micros, PollAnswer, Sluid, SlurmJob, UnixMicros, parse};

use super::listings::fixture;

const SLUID: &str = "s991MAPY4TJ600";

fn squeue(text: &str) -> Entries<SlurmJob> {
    parse::squeue_for_history(text.as_bytes(), "|").unwrap()
}

fn sacct(lines: &[&str]) -> Vec<SlurmJob> {
    parse::accounted_runs(format!("{}\n", lines.join("\n")).as_bytes(), 7).unwrap()
}

fn at(seconds: u64) -> Option<UnixMicros> {
    Some(UnixMicros::from_secs(seconds))
}

#[test]
fn squeue_gives_a_sluid_only_where_slurm_has_them_and_a_long_list_of_nodes_whole() {
    let node_list = Vec::from_iter((0..99).map(|n| format!("rack{n}-[1-4]"))).join(",");
    // These are what Slurm 26.05, 24.05 and 22.05 print for %s.
    for (printed, sluid) in [(SLUID, Sluid::parse(SLUID)), ("%s", None), ("", None)] {
        let line = format!("5|RUNNING|5|N/A|1|1|9|N/A|{node_list}|u|p|a|high|{printed}|x|\n");
        let job = &squeue(&line).read[0];
        assert_eq!(
            (&*job.qos, job.sluid, &job.node_list, &*job.name),
            ("high", sluid, &node_list, "x")
        );
    }
}

#[test]
fn slurmrestd_gives_the_sluid_from_26_05_on() {
    let first = |name| {
        parse::json_jobs(&fixture(name), 4_096)
            .unwrap()
            .read
            .remove(0)
    };
    let (new, old) = (
        first("26.05-jobs-v0.0.45.json"),
        first("22.05-jobs-v0.0.38.json"),
    );
    assert_eq!(
        (new.sluid, old.sluid),
        (Sluid::parse("s991MAPY4S2K00"), None)
    );
    assert_eq!([new.node_list, old.node_list], ["lab1"; 2]);
    let json = br#"{"jobs": [{"job_id": 1, "job_state": "RUNNING", "qos": "high", "step_id": {"sluid": null}}]}"#;
    let job = parse::json_jobs(json, 9).unwrap().read.remove(0);
    assert_eq!((&*job.qos, job.sluid), ("high", None));
}

#[test]
fn a_run_keeps_its_nodes_qos_and_sluid_when_it_is_completing_or_was_requeued_and_cancelled() {
    let memory = PollMemory {
        linger: Micros::from_secs(300),
        excluded: Vec::new(),
    };
    let poll = |line: &str, earlier| {
        let answer = PollAnswer {
            method: String::new(),
            nodes: Entries::default(),
            jobs: squeue(line),
        };
        memory.listing(answer, earlier, UnixMicros::from_secs(100))
    };
    let running = poll(
        &format!("5|RUNNING|5|N/A|2|2|9|N/A|n[1-2]|u|p|a|high|{SLUID}|x|"),
        None,
    );
    let ending = "5|COMPLETING|5|N/A|1|1|9|90|n2|u|p|a|low|s991MAPY4W0X00|x|";
    let job = &poll(ending, Some(&running)).jobs.read[0];
    assert_eq!(
        (&*job.node_list, &*job.qos, job.sluid),
        ("n[1-2]", "high", Sluid::parse(SLUID))
    );
    assert_eq!(poll(ending, None).jobs.read[0].node_list, "");
}

#[test]
fn sacct_gives_each_run_that_started() {
    let runs = sacct(&[
        "8|7_1|ann|after|main|high|300|Unknown|RUNNING|2|8|cpu=8,gres/gpu=4,node=2|n[1-2]",
        "8|7_1|ann|before|main|high|100|200|REQUEUED|1|4|cpu=4|n1",
        "7|7_[2-9]|ann|phys|main|high|Unknown|Unknown|PENDING|1|0||None assigned",
        "9|9|ann|phys|main|high|150|150|CANCELLED by 0|1|0||None assigned",
        "10|10|ann|phys|main|high|None|150|CANCELLED by 0|1|0||None assigned",
        "11|11|ann|with|bar|main|high|100|200|COMPLETED|1|4|cpu=4|n1",
        &format!("13|12+1|bo|chem|gpu|low|100|101|CANCELLED by 0|1|4|cpu=4|n3|{SLUID}"),
    ]);
    let [first, second, component] = &runs[..] else {
        panic!("{runs:#?}");
    };
    assert_eq!(
        (&*first.account, first.start, first.end),
        ("before", at(100), at(200))
    );
    let expected = SlurmJob {
        user: "ann".into(),
        account: "after".into(),
        partition: "main".into(),
        qos: "high".into(),
        node_list: "n[1-2]".into(),
        array: Some((JobId(7), 1)),
        nodes: Some(2),
        cpus: Some(8),
        gpus: Some(4),
        start: at(300),
        ..SlurmJob::new(JobId(8))
    };
    assert_eq!(second, &expected);
    assert_eq!(
        (component.heterogeneous, component.sluid),
        (Some((JobId(12), 1)), Sluid::parse(SLUID))
    );
}

#[test]
fn a_resized_job_is_one_run() {
    let lines = [
        "5|5|u|a|p|q|100|150|RESIZING|3|3||n[1-3]",
        "5|5|u|a|p|q|150|170|RESIZING|2|2||n[1-2]",
        "5|5|u|a|p|q|170|200|REQUEUED|1|1||n1",
        "5|5|u|a|p|q|200|300|COMPLETED|1|1||n4",
    ];
    let summary = |lines| {
        Vec::from_iter(
            sacct(lines)
                .into_iter()
                .map(|run| (run.start, run.end, run.nodes)),
        )
    };
    assert_eq!(
        summary(&lines),
        [(at(100), at(200), Some(3)), (at(200), at(300), Some(1))]
    );
    assert_eq!(summary(&lines[..2]), [(at(100), None, Some(3))]);
}

#[test]
fn an_answer_of_sacct_that_is_cut_short_or_no_list_is_an_error() {
    let cause = |text: &str| parse::accounted_runs(text.as_bytes(), 9).unwrap_err().cause;
    assert!(cause("5|5|u|a|p|q|100|150|COMPLETED|3|3||n1").contains("cut short"));
    assert!(cause("Segmentation fault\n").contains("no list of jobs"));
    assert_eq!(sacct(&[]), []);
}
