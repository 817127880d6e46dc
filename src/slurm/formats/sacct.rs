//! Parses what `sacct --allocations --duplicates --parsable2` prints: a line for each time that a
//! job was queued or resized. A job's name is not asked for, since sacct prints its `|` and newlines
//! as they are.

use super::lists::MAX_JOBS;
use super::reader::AnswerReader;
use super::{fields, gpus};
use crate::model::{JobId, Problem, SlurmJob};
use crate::slurm::problems::{cut_short, garbled};

/// The fields, in the order in which `parse_line` takes them.
pub const FIELDS: &str =
    "JobIDRaw,JobID,User,Account,Partition,QOS,Start,End,State,NNodes,AllocCPUS,AllocTRES,NodeList";
/// This may follow them. It came with Slurm 26.05, and an older sacct refuses it. The field `SLUID`
/// would not do, because it changes at a resize and the cgroup's name does not.
pub const SLUID_FIELD: &str = "OriginalSLUID";

struct SacctLine {
    run: SlurmJob,
    /// Whether the line ends with a resize, and so the run goes on in another line.
    is_resized: bool,
}

/// Returns the runs that have started, sorted by id and start. A line that makes no sense is left
/// out, unless no line makes sense.
pub fn parse(mut answer: AnswerReader) -> Result<Vec<SlurmJob>, Problem> {
    let (mut started, mut line) = (Vec::new(), Vec::new());
    let (mut any_readable, mut unreadable) = (false, None);
    while answer.read_line(&mut line)? {
        answer.entry_size.reset();
        let text = line.strip_suffix(b"\n").ok_or_else(cut_short)?.trim_ascii();
        match parse_line(text) {
            // A job that was cancelled while it waited has a start, but "None assigned" for nodes.
            Some(line) if line.run.start.is_some() && !line.run.node_list.is_empty() => {
                any_readable = true;
                started.push(line);
            }
            Some(_) => any_readable = true,
            None if text.is_empty() => {}
            None => _ = unreadable.get_or_insert_with(|| fields::excerpt(text)),
        }
        if started.len() > MAX_JOBS {
            return Err(garbled("it lists over 500,000 runs"));
        }
    }
    match unreadable.filter(|_| !any_readable) {
        Some(text) => Err(garbled(format_args!("this is no list of jobs: {text:?}"))),
        None => Ok(join_resized(started)),
    }
}

fn parse_line(line: &[u8]) -> Option<SacctLine> {
    let values = Vec::from_iter(line.splitn(16, |&byte| byte == b'|'));
    let (values, sluid) = (values.split_first_chunk()).filter(|(_, more)| more.len() <= 1)?;
    let &[
        raw_id,
        shown_id,
        user,
        account,
        partition,
        qos,
        start,
        end,
        state,
        nodes,
        cpus,
        tres,
        node_list,
    ] = values;
    // A `|` in a name moves the later fields, and then no word stands in the state's place.
    let is_state = state.first().is_some_and(u8::is_ascii_uppercase)
        && state.get(1).is_some_and(u8::is_ascii_uppercase);
    let number = |value| fields::count(fields::integer(value));
    let run = SlurmJob {
        user: fields::text(user),
        account: fields::text(account),
        partition: fields::text(partition),
        qos: fields::text(qos),
        sluid: sluid.first().and_then(|sluid| fields::sluid(sluid)),
        node_list: fields::host_list(node_list).unwrap_or_default(),
        array: fields::leader_and_index(shown_id, b'_'),
        heterogeneous: fields::leader_and_index(shown_id, b'+'),
        nodes: number(nodes),
        cpus: number(cpus),
        gpus: str::from_utf8(tres).ok().and_then(gpus::in_tres),
        start: fields::printed_time(start),
        end: fields::printed_time(end),
        outcome: fields::outcome(state),
        ..SlurmJob::new(JobId(number(raw_id).filter(|_| is_state)?))
    };
    let is_resized = state == b"RESIZING";
    Some(SacctLine { run, is_resized })
}

/// Makes one run of the lines of a job that was resized, as it is one to squeue and to the nodes.
fn join_resized(mut lines: Vec<SacctLine>) -> Vec<SlurmJob> {
    lines.sort_by_key(|line| (line.run.id, line.run.start, !line.is_resized));
    lines.dedup_by(|later, earlier| {
        let goes_on = earlier.is_resized
            && (earlier.run.id, earlier.run.end) == (later.run.id, later.run.start);
        if goes_on {
            (earlier.run.end, earlier.is_resized) = (later.run.end, later.is_resized);
            earlier.run.outcome = later.run.outcome;
        }
        goes_on
    });
    let whole = |SacctLine { run, is_resized }| SlurmJob {
        end: run.end.filter(|_| !is_resized),
        ..run
    };
    lines.into_iter().map(whole).collect()
}
