//! The query of `GET /journal`. Its values are all numbers. A name that is not known is ignored, so
//! that a newer cluster role can ask an older node.

use std::str::FromStr;
use std::time::Duration;

use crate::store::journal::{JournalCursor, JournalId};

/// How often a cluster role asks, unless it says otherwise.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq)]
pub struct JournalQuery {
    pub after: Option<JournalCursor>,
    /// The number that tells a cluster role from others.
    pub collector: Option<u64>,
    /// When that cluster role will ask again.
    pub interval: Duration,
}

impl JournalQuery {
    /// The error is a sentence for the client.
    pub fn parse(query: &str) -> Result<Self, String> {
        let whole = |name| value(query, name, "a whole number from 0");
        let after = match (whole("journal")?.map(JournalId), whole("after")?) {
            (Some(journal), Some(sequence)) => Some(JournalCursor { journal, sequence }),
            (None, None) => None,
            _ => return Err("Give both journal and after, or neither.".into()),
        };
        let seconds = "a number of seconds from 0";
        let interval = value(query, "interval", seconds)?.map(Duration::try_from_secs_f64);
        Ok(Self {
            after,
            collector: whole("collector")?,
            interval: (interval.unwrap_or(Ok(DEFAULT_INTERVAL)))
                .map_err(|_| format!("Give interval as {seconds}."))?,
        })
    }
}

fn value<T: FromStr>(query: &str, name: &str, kind: &str) -> Result<Option<T>, String> {
    let pairs = (query.split('&')).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut values = pairs.filter(|(key, _)| *key == name);
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some((_, text)), None) => match text.parse() {
            Ok(value) => Ok(Some(value)),
            Err(_) => Err(format!("Give {name} as {kind}.")),
        },
        _ => Err(format!("Give {name} only once.")),
    }
}
