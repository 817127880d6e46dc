//! Converts a node or a job in Slurm's JSON into jobwatt's own types.
//!
//! One struct for nodes and one for jobs cover API versions v0.0.37 to v0.0.45. Their fields have
//! Slurm's names, and a field that an answer lacks is unknown or empty. A [`VersionedValue`] is a
//! number, a word or a list of words, in whichever form the version has.
//!
//! The functions in `fields` check a value, and those for numbers give `None` where Slurm means "no
//! value". `push` is called for each entry of the answer, with `None` if it does not fit the
//! struct.

use serde::Deserialize;

use super::json::JsonList;
use super::json_values::{JsonText, VersionedValue};
use super::lists::{JobList, JobPhase, NodeList};
use super::{fields, gpus, node_state};
use crate::model::{BaseState, Entries, JobId, Problem, Sluid, SlurmJob, SlurmNode};

/// Defines a struct together with `FIELDS`, the names of its fields, so that the two cannot differ.
macro_rules! entry {
    ($name:ident<$a:lifetime> { $($field:ident: $kind:ty,)* }) => {
        #[derive(Default, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        pub struct $name<$a> {
            $($field: $kind,)*
        }

        impl $name<'_> {
            const FIELDS: &'static [&'static str] = &[$(stringify!($field),)*];
        }
    };
}

entry!(JsonNode<'a> {
    name: JsonText<'a>,
    address: JsonText<'a>,
    state: VersionedValue,
    // This is present up to v0.0.38, where `state` is one word.
    state_flags: Option<VersionedValue>,
    reason: JsonText<'a>,
    reason_changed_at: VersionedValue,
    boot_time: VersionedValue,
    alloc_cpus: VersionedValue,
    effective_cpus: VersionedValue,
    energy: Option<JsonNodeEnergy>,
});

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonNodeEnergy {
    current_watts: VersionedValue,
    average_watts: VersionedValue,
}

impl JsonList for NodeList {
    const KEY: &str = "nodes";
    const FIELDS: &[&str] = JsonNode::FIELDS;
    type Entry<'a> = JsonNode<'a>;
    type Output = Entries<SlurmNode>;

    fn push(&mut self, entry: Option<JsonNode>) -> Result<(), Problem> {
        let named = entry.and_then(|entry| Some((fields::host(entry.name.bytes())?, entry)));
        let Some((name, entry)) = named else {
            self.count_unreadable();
            return Ok(());
        };
        let flags = entry.state_flags.as_ref();
        // v0.0.36 gives one word and no flags, even for a drained node, so its states are not used.
        let mut state = match (&entry.state, flags) {
            (VersionedValue::Word(_), None) => {
                self.note_state_without_flags();
                None
            }
            (state, flags) => node_state::parse(
                state
                    .words()
                    .chain(flags.into_iter().flat_map(VersionedValue::words)),
            ),
        };
        // scontrol 23.02 says `ALLOCATED` even if only some of the node's CPUs are, which is
        // `MIXED`.
        let cpus = entry.alloc_cpus.number().zip(entry.effective_cpus.number());
        if let Some(state) = state
            .as_mut()
            .filter(|state| state.base == BaseState::Allocated)
            && cpus.is_some_and(|(allocated, all)| (1..all).contains(&allocated))
        {
            state.base = BaseState::Mixed;
        }
        let energy = entry.energy.unwrap_or_default();
        let node = SlurmNode {
            name,
            address: fields::host(entry.address.bytes()),
            reason: Some(fields::text(entry.reason.bytes())),
            reason_time: fields::unix_time(entry.reason_changed_at.number()),
            boot_time: fields::unix_time(entry.boot_time.number()),
            cpus_allocated: fields::count(entry.alloc_cpus.number()),
            power: fields::watts(energy.current_watts.number()),
            average_power: fields::watts(energy.average_watts.number()),
            ..SlurmNode::default()
        };
        self.add(node, state)
    }

    fn into_output(self) -> Result<Self::Output, Problem> {
        self.finish()
    }
}

entry!(JsonJob<'a> {
    job_id: VersionedValue,
    job_state: VersionedValue,
    array_job_id: VersionedValue,
    array_task_id: VersionedValue,
    het_job_id: VersionedValue,
    het_job_offset: VersionedValue,
    node_count: VersionedValue,
    cpus: VersionedValue,
    gres_detail: Option<Vec<JsonText<'a>>>,
    tres_alloc_str: JsonText<'a>,
    start_time: VersionedValue,
    end_time: VersionedValue,
    nodes: JsonText<'a>,
    user_name: JsonText<'a>,
    user_id: VersionedValue,
    partition: JsonText<'a>,
    account: JsonText<'a>,
    qos: JsonText<'a>,
    name: JsonText<'a>,
    // This is present from v0.0.44 on.
    step_id: Option<JsonStepId>,
});

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonStepId {
    /// It names the job's cgroups, and stays the same when the job is resized.
    sluid: VersionedValue,
}

impl JsonList for JobList {
    const KEY: &str = "jobs";
    const FIELDS: &[&str] = JsonJob::FIELDS;
    type Entry<'a> = JsonJob<'a>;
    type Output = Entries<SlurmJob>;

    fn push(&mut self, entry: Option<JsonJob>) -> Result<(), Problem> {
        let entry = entry.unwrap_or_default();
        let count = |value: &VersionedValue| fields::count(value.number());
        // A phase groups Slurm's job states into waiting, running, completing and ended.
        let phase = JobPhase::from_words(entry.job_state.words());
        let Some((id, phase)) = count(&entry.job_id).zip(phase) else {
            self.count_unreadable();
            return Ok(());
        };
        // The uid stands in for a name that Slurm could not look up, as it does in squeue's output.
        let user = match (entry.user_name.bytes(), count(&entry.user_id)) {
            (b"", Some(uid)) => uid.to_string(),
            (name, _) => fields::text(name),
        };
        // Slurm gives the id 0 for a job that is not part of an array or of a heterogeneous job.
        let leader_id = |id: &VersionedValue| count(id).filter(|&id| id != 0).map(JobId);
        let gres_of_nodes = (entry.gres_detail.iter().flatten())
            .map(|node| str::from_utf8(node.bytes()).unwrap_or_default());
        let gpus = gpus::in_gres_detail(gres_of_nodes)
            .or_else(|| gpus::in_tres(str::from_utf8(entry.tres_alloc_str.bytes()).ok()?));
        let job = SlurmJob {
            user,
            account: fields::text(entry.account.bytes()),
            partition: fields::text(entry.partition.bytes()),
            qos: fields::text(entry.qos.bytes()),
            name: fields::text(entry.name.bytes()),
            sluid: (entry.step_id).and_then(|id| Sluid::parse(id.sluid.words().next()?)),
            node_list: fields::host_list(entry.nodes.bytes()).unwrap_or_default(),
            array: leader_id(&entry.array_job_id).zip(count(&entry.array_task_id)),
            heterogeneous: leader_id(&entry.het_job_id).zip(count(&entry.het_job_offset)),
            nodes: count(&entry.node_count),
            cpus: count(&entry.cpus),
            gpus,
            start: fields::unix_time(entry.start_time.number()),
            end: fields::unix_time(entry.end_time.number()),
            outcome: (entry.job_state.words().next()).and_then(|it| fields::outcome(it.as_bytes())),
            ..SlurmJob::new(JobId(id))
        };
        // The last argument tells whether the job was given nodes. One that ended without any never
        // ran, and is left out.
        self.add(job, phase, !entry.nodes.bytes().is_empty())
    }

    fn into_output(self) -> Result<Self::Output, Problem> {
        self.finish()
    }
}
