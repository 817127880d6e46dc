//! `jobwatt doctor`: what this node offers, and what to do about what it lacks.

mod devices;
pub mod node;
pub mod privacy;
pub mod service;

use std::fmt::{Display, Write};

use serde::Serialize;

use super::show::{BAD, BOLD, DOUBTFUL, GOOD, paint, plain};
use crate::model::{Problem, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// Nothing is wrong, but there is something to know.
    Note,
    /// Some figures are missing, or less exact than they could be.
    Warning,
    Failure,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    /// One word, with nothing in it that differs between like nodes.
    pub code: String,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Finding {
    fn new(check: &'static str, level: Level, code: &str, detail: impl Display) -> Self {
        Self {
            check,
            level,
            code: code.into(),
            detail: detail.to_string(),
            remedy: None,
        }
    }

    fn remedy(self, remedy: impl Display) -> Self {
        let remedy = Some(remedy.to_string());
        Self { remedy, ..self }
    }

    fn of(check: &'static str, level: Level, code: &str, problem: &Problem) -> Self {
        Self::new(check, level, code, &problem.cause).remedy(problem.remedy)
    }
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub node: String,
    pub cpu_model: String,
    pub healthy: bool,
    /// The value for `--power.idle`.
    pub power_idle: Option<String>,
    pub checks: Vec<Finding>,
}

impl Diagnosis {
    pub fn new(
        node: String,
        cpu_model: String,
        power_idle: Option<String>,
        checks: Vec<Finding>,
    ) -> Self {
        Self {
            node,
            cpu_model,
            healthy: checks.iter().all(|finding| finding.level < Level::Warning),
            power_idle,
            checks,
        }
    }

    pub fn table(&self) -> String {
        let title = format!("{}, {}", plain(&self.node), plain(&self.cpu_model));
        let mut text = paint(BOLD, title.trim_end_matches([',', ' '])) + "\n";
        for finding in &self.checks {
            let level = match finding.level {
                Level::Ok => paint(GOOD, "ok     "),
                Level::Note => "note   ".into(),
                Level::Warning => paint(DOUBTFUL, "warning"),
                Level::Failure => paint(BAD, "FAILURE"),
            };
            _ = writeln!(
                text,
                "{level}  {:11}  {}",
                finding.check,
                plain(&finding.detail)
            );
            if let Some(remedy) = &finding.remedy {
                _ = writeln!(text, "{:22}→ {}", "", plain(remedy));
            }
        }
        text
    }

    /// The same on every node that is set up alike, however busy.
    pub fn one_line(&self) -> String {
        let is_told = |finding: &&Finding| {
            finding.level >= Level::Warning
                || ["meters", "cgroups", "frequency"].contains(&finding.check)
                || Source::GPUS
                    .iter()
                    .chain(&Source::PLATFORM)
                    .any(|source| source.name() == finding.check)
        };
        let word = |finding: &Finding| {
            let mark = if finding.level >= Level::Warning {
                "!"
            } else {
                ""
            };
            format!(" {mark}{}={}", finding.check, plain(&finding.code))
        };
        let words = String::from_iter(self.checks.iter().filter(is_told).map(word));
        format!("{}{words}\n", if self.healthy { "ok" } else { "PROBLEMS" })
    }
}
