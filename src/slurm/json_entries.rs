//! A node and a job in the JSON of API versions v0.0.37 to v0.0.45.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::entries::{Jobs, Nodes, Phase};
use super::json::List;
use super::{fields, node_state};
use crate::model::{BaseState, Entries, JobId, Problem, SlurmJob, SlurmNode};

/// A struct, and the names of its fields for the sieve.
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

entry!(Node<'a> {
    name: Text<'a>,
    address: Text<'a>,
    state: Loose,
    // Up to v0.0.38, where `state` is one word.
    state_flags: Option<Loose>,
    reason: Text<'a>,
    reason_changed_at: Loose,
    boot_time: Loose,
    alloc_cpus: Loose,
    effective_cpus: Loose,
    energy: Option<Energy>,
});

#[derive(Default, Deserialize)]
#[serde(default)]
struct Energy {
    current_watts: Loose,
    average_watts: Loose,
}

impl List for Nodes {
    const KEY: &str = "nodes";
    const FIELDS: &[&str] = Node::FIELDS;
    type Entry<'a> = Node<'a>;
    type Output = Entries<SlurmNode>;

    fn push(&mut self, entry: Option<Node>) -> Result<(), Problem> {
        let named = entry.and_then(|entry| Some((fields::host(entry.name.bytes())?, entry)));
        let Some((name, entry)) = named else {
            self.skip();
            return Ok(());
        };
        let flags = entry.state_flags.as_ref();
        // One word and no flags is all that v0.0.36 says of any node, drained or not.
        let mut state = match (&entry.state, flags) {
            (Loose::Word(_), None) => {
                self.note_state_without_flags();
                None
            }
            (state, flags) => node_state::parse(
                state
                    .words()
                    .chain(flags.into_iter().flat_map(Loose::words)),
            ),
        };
        // scontrol 23.02 leaves it to the reader to tell mixed from allocated.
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

    fn close(self) -> Result<Self::Output, Problem> {
        self.finish()
    }
}

entry!(Job<'a> {
    job_id: Loose,
    job_state: Loose,
    array_job_id: Loose,
    array_task_id: Loose,
    het_job_id: Loose,
    het_job_offset: Loose,
    node_count: Loose,
    cpus: Loose,
    start_time: Loose,
    end_time: Loose,
    nodes: Text<'a>,
    user_name: Text<'a>,
    user_id: Loose,
    partition: Text<'a>,
    account: Text<'a>,
    name: Text<'a>,
});

impl List for Jobs {
    const KEY: &str = "jobs";
    const FIELDS: &[&str] = Job::FIELDS;
    type Entry<'a> = Job<'a>;
    type Output = Entries<SlurmJob>;

    fn push(&mut self, entry: Option<Job>) -> Result<(), Problem> {
        let entry = entry.unwrap_or_default();
        let count = |value: &Loose| fields::count(value.number());
        let phase = Phase::of_words(entry.job_state.words());
        let Some((id, phase)) = count(&entry.job_id).zip(phase) else {
            self.skip();
            return Ok(());
        };
        // As squeue does for a user that this host cannot name.
        let user = match (entry.user_name.bytes(), count(&entry.user_id)) {
            (b"", Some(uid)) => uid.to_string(),
            (name, _) => fields::text(name),
        };
        let whole = |id: &Loose| count(id).filter(|&id| id != 0).map(JobId);
        let job = SlurmJob {
            user,
            account: fields::text(entry.account.bytes()),
            partition: fields::text(entry.partition.bytes()),
            name: fields::text(entry.name.bytes()),
            array: whole(&entry.array_job_id).zip(count(&entry.array_task_id)),
            heterogeneous: whole(&entry.het_job_id).zip(count(&entry.het_job_offset)),
            nodes: count(&entry.node_count),
            cpus: count(&entry.cpus),
            start: fields::unix_time(entry.start_time.number()),
            end: fields::unix_time(entry.end_time.number()),
            ..SlurmJob::new(JobId(id))
        };
        self.add(job, phase, !entry.nodes.bytes().is_empty())
    }

    fn close(self) -> Result<Self::Output, Problem> {
        self.finish()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct SlurmError<'a> {
    error: Text<'a>,
    description: Text<'a>,
}

impl SlurmError<'_> {
    pub fn words(&self) -> Option<String> {
        let parts = [&self.error, &self.description].map(|part| fields::excerpt(part.bytes()));
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Some(parts.join(": ")).filter(|words| !words.is_empty())
    }
}

/// A string or null. Slurm passes on whatever bytes a user gave it, UTF-8 or not.
#[derive(Default)]
pub struct Text<'a>(Cow<'a, [u8]>);

impl Text<'_> {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_option(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string or null")
    }

    fn visit_none<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Text::default())
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_bytes(self)
    }

    fn visit_borrowed_bytes<E: Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Text(bytes.into()))
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Text(bytes.to_vec().into()))
    }
}

/// A value whose shape depends on the version: a number, bare or wrapped, or one word or several.
#[derive(Default)]
enum Loose {
    #[default]
    Unknown,
    True,
    Number(u64),
    Word(String),
    Words(Vec<Loose>),
}

impl Loose {
    fn number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let values = match self {
            Self::Words(values) => values,
            one => std::slice::from_ref(one),
        };
        values.iter().filter_map(|value| match value {
            Self::Word(word) => Some(word.as_str()),
            _ => None,
        })
    }
}

impl<'de> Deserialize<'de> for Loose {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(LooseVisitor)
    }
}

struct LooseVisitor;

/// Far more than a state has.
const MAX_WORDS: usize = 64;

impl<'de> Visitor<'de> for LooseVisitor {
    type Value = Loose;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Loose, E> {
        Ok(Loose::Unknown)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Loose, E> {
        Ok(if value { Loose::True } else { Loose::Unknown })
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Loose, E> {
        Ok(Loose::Number(number))
    }

    /// Only a negative number comes here, which is a sentinel.
    fn visit_i64<E: Error>(self, _: i64) -> Result<Loose, E> {
        Ok(Loose::Unknown)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Loose, E> {
        Ok(match number >= 0.0 {
            true => Loose::Number(number.round() as u64),
            false => Loose::Unknown,
        })
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Loose, E> {
        Ok(Loose::Word(word.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Loose, A::Error> {
        let mut values = Vec::new();
        while let Some(value) = from.next_element()? {
            values.extend((values.len() < MAX_WORDS).then_some(value));
        }
        Ok(Loose::Words(values))
    }

    /// `{"set": true, "infinite": false, "number": 5}`
    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Loose, A::Error> {
        let (mut number, mut usable) = (Loose::Unknown, true);
        while let Some(key) = from.next_key::<Text>()? {
            match key.bytes() {
                b"number" => number = from.next_value()?,
                b"set" => usable &= matches!(from.next_value()?, Loose::True),
                b"infinite" => usable &= !matches!(from.next_value()?, Loose::True),
                _ => _ = from.next_value::<IgnoredAny>()?,
            }
        }
        Ok(if usable { number } else { Loose::Unknown })
    }
}
