//! `PrivateData` in the controller's own account of its configuration.

use serde::Deserialize;

use super::stream::{Parser, garbled};
use crate::model::{PrivateData, Problem};

/// It is some kilobytes long, so it is read whole.
pub struct Config {
    read: fn(&[u8]) -> Option<PrivateData>,
    found: Option<PrivateData>,
}

impl Config {
    /// For the output of `scontrol show config`.
    pub fn text() -> Self {
        let read = |text: &[u8]| {
            let text = String::from_utf8_lossy(text);
            let settings = text.lines().filter_map(|line| line.split_once('='));
            let values = settings.filter(|(key, _)| key.trim() == "PrivateData");
            let values = values.filter(|(_, value)| !value.trim().is_empty());
            values
                .map(|(_, value)| PrivateData::parse(value))
                .reduce(PrivateData::union)
        };
        Self { read, found: None }
    }

    /// For slurmrestd's `/conf`.
    pub fn json() -> Self {
        #[derive(Deserialize)]
        struct Answer {
            slurm_conf: Settings,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Settings {
            private_data: Vec<String>,
        }
        let read = |text: &[u8]| {
            let answer: Answer = serde_json::from_slice(text).ok()?;
            Some(PrivateData::parse(
                &answer.slurm_conf.private_data.join(","),
            ))
        };
        Self { read, found: None }
    }
}

impl Parser for Config {
    type Output = PrivateData;

    fn consume(&mut self, text: &[u8], last: bool) -> Result<usize, Problem> {
        if !last {
            return Ok(0);
        }
        self.found = (self.read)(text);
        Ok(text.len())
    }

    fn finish(self) -> Result<PrivateData, Problem> {
        self.found
            .ok_or_else(|| garbled("its configuration has no PrivateData"))
    }
}
