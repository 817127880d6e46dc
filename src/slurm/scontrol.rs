//! The output of `scontrol show nodes`. In its text form nothing is escaped.

use memchr::memmem;

use super::entries::{self, Nodes};
use super::json::Document;
use super::stream::{Parser, cut_short, garbled};
use super::{fields, node_state};
use crate::model::{Entries, Problem, SlurmNode, UnixMicros};

const FIRST_KEY: &[u8] = b"NodeName=";
const NEXT_NODE: &[u8] = b"\nNodeName=";
/// Each begins a line, and what follows may be any text.
const FREE_TEXT: [&[u8]; 3] = [b"Reason=", b"Comment=", b"Extra="];
const REASON_INDENT: &[u8] = b"          ";

/// Text or JSON, by its first character.
#[derive(Default)]
pub enum Output {
    #[default]
    Undecided,
    Text(Nodes),
    Json(Document<Nodes>),
}

impl Parser for Output {
    type Output = Entries<SlurmNode>;

    fn consume(&mut self, text: &[u8], last: bool) -> Result<usize, Problem> {
        if let Self::Undecided = self {
            let start = text.trim_ascii_start();
            if start.starts_with(b"{") {
                *self = Self::Json(Document::new(Nodes::default()));
            } else if start.starts_with(FIRST_KEY) {
                *self = Self::Text(Nodes::default());
            } else if start.starts_with(b"No nodes in the system") {
                return Err(entries::no_nodes());
            } else if !start.is_empty() && (last || start.len() > 80) {
                let start = fields::excerpt(start);
                return Err(garbled(format_args!("this is no list of nodes: {start:?}")));
            }
        }
        match self {
            Self::Undecided => Ok(text.len() - text.trim_ascii_start().len()),
            Self::Text(nodes) => consume_text(nodes, text, last),
            Self::Json(document) => document.consume(text, last),
        }
    }

    fn finish(self) -> Result<Self::Output, Problem> {
        match self {
            Self::Undecided => Err(garbled("the answer is empty")),
            Self::Text(nodes) => nodes.finish(),
            Self::Json(document) => document.finish(),
        }
    }
}

fn consume_text(nodes: &mut Nodes, text: &[u8], last: bool) -> Result<usize, Problem> {
    let mut used = 0;
    for end in memmem::find_iter(text, NEXT_NODE) {
        let record = &text[used..end];
        if record.ends_with(b"\n") || record.ends_with(b"\n\r") {
            add_node(nodes, record)?;
            used = end + 1;
        } else if !has_comment(record) && !record.trim_ascii().is_empty() {
            return Err(garbled("its nodes have no empty lines between them"));
        }
    }
    if !last {
        return Ok(used);
    }
    let rest = &text[used..];
    // Of the fields that every node has, the watts come last. Only a reason matters after them.
    let is_whole = rest.ends_with(b"\n") || has_comment(rest);
    if !is_whole || memmem::find(rest, b"CurrentWatts=").is_none() {
        return Err(cut_short());
    }
    add_node(nodes, rest).map(|()| text.len())
}

/// Unlike a reason's, a comment's further lines are not indented.
fn has_comment(record: &[u8]) -> bool {
    let keys = [&b"\n   Comment="[..], b"\n   Extra="];
    keys.iter().any(|key| memmem::find(record, key).is_some())
}

fn add_node(nodes: &mut Nodes, record: &[u8]) -> Result<(), Problem> {
    let lines = || record.trim_ascii_start().split(|&b| b == b'\n');
    let is_free_text =
        |line: &[u8]| (FREE_TEXT.iter()).any(|key| line.trim_ascii_start().starts_with(key));
    let fixed = lines().take_while(|line| !is_free_text(line));
    let words = fixed.flat_map(|line| line.split(u8::is_ascii_whitespace));

    // The first of each, since `OS=` has spaces in it too.
    let mut values = [None; 7];
    let keys: [&[u8]; 7] = [
        b"NodeName",
        b"NodeAddr",
        b"State",
        b"CPUAlloc",
        b"BootTime",
        b"CurrentWatts",
        b"AveWatts",
    ];
    for word in words {
        let (key, value) = word.split_at(memchr::memchr(b'=', word).unwrap_or(0));
        if let Some(index) = keys.iter().position(|&known| known == key) {
            values[index].get_or_insert(&value[1..]);
        }
    }
    let [name, address, state, cpus, boot, power, average] = values;
    let Some(name) = name.and_then(fields::host) else {
        nodes.skip();
        return Ok(());
    };
    let (reason, reason_time) = reason(lines().skip_while(|line| !is_free_text(line))).unzip();
    let node = SlurmNode {
        name,
        address: address.and_then(fields::host),
        reason,
        reason_time: reason_time.flatten(),
        boot_time: boot.and_then(fields::printed_time),
        cpus_allocated: fields::count(cpus.and_then(fields::integer)),
        power: fields::watts(power.and_then(fields::integer)),
        average_power: fields::watts(average.and_then(fields::integer)),
        ..SlurmNode::default()
    };
    let state = state.and_then(|state| node_state::parse([str::from_utf8(state).ok()?]));
    nodes.add(node, state)
}

/// `Reason=text [user@time]`, with any further lines of the text indented below it.
fn reason<'a>(mut lines: impl Iterator<Item = &'a [u8]>) -> Option<(String, Option<UnixMicros>)> {
    let first = lines.next()?.trim_ascii().strip_prefix(b"Reason=")?;
    let (first, time) = split_stamp(first).map_or((first, None), |(text, at)| (text, Some(at)));
    let further = lines.map_while(|line| Some(line.strip_prefix(REASON_INDENT)?.trim_ascii_end()));
    let whole: Vec<_> = [first.trim_ascii_end()]
        .into_iter()
        .chain(further)
        .collect();
    Some((fields::text(&whole.join(&b'\n')), time))
}

fn split_stamp(line: &[u8]) -> Option<(&[u8], UnixMicros)> {
    let (text, stamp) = line.split_at(memmem::rfind(line, b" [")?);
    let time = &stamp.strip_suffix(b"]")?[memchr::memrchr(b'@', stamp)? + 1..];
    Some((text, fields::printed_time(time)?))
}
