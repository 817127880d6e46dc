//! The checks of the exporter itself, its settings, its state folder and its collector.

use std::io;
use std::path::Path;

use rustix::fs::{Access, access, statvfs};

use super::{Finding, Level};
use crate::export::otlp;
use crate::export::otlp::settings::Settings;
use crate::query::Failure;
use crate::query::exposition::Scrape;
use crate::report::show;

/// Several times the longest sampling interval.
const STALLED_SECONDS: f64 = 120.0;
const LEAST_FREE_BYTES: u64 = 4 << 20;

pub enum Exporter {
    Scraped(String, Scrape),
    /// Something listens there, behind TLS or a password.
    Protected(String),
    Unreachable(Failure),
    PushesOnly,
}

impl Exporter {
    pub fn scrape(&self) -> Option<&Scrape> {
        match self {
            Self::Scraped(_, scrape) => Some(scrape),
            _ => None,
        }
    }

    pub fn finding(&self, now: f64) -> Finding {
        let finding = |level, code, detail: &str| Finding::new("exporter", level, code, detail);
        let (url, scrape) = match self {
            Self::Scraped(url, scrape) => (url, scrape),
            Self::Protected(url) => {
                return finding(
                    Level::Note,
                    "protected",
                    &format!("listens at {url}, behind TLS or a password"),
                )
                .remedy("To have it checked too, give --exporter with --tls.* or --auth.*.");
            }
            Self::Unreachable(failure) => {
                return finding(Level::Warning, "not_reached", &failure.0.cause).remedy(
                    format_args!(
                        "Start it with `systemctl enable --now jobwatt`. Otherwise: {}",
                        failure.0.remedy
                    ),
                );
            }
            Self::PushesOnly => {
                return finding(
                    Level::Note,
                    "push_only",
                    "is set to push only, so it cannot be asked",
                );
            }
        };
        let sampled = scrape.all("last_sample_time_seconds").first();
        let failing = scrape
            .all("source_up")
            .iter()
            .filter(|up| up.value() == 0.0);
        let failing = Vec::from_iter(failing.map(|up| up.label("source")));
        let version = scrape
            .all("build_info")
            .first()
            .map_or("", |info| info.label("version"));
        match sampled.map(|time| now - time.value()) {
            Some(age) if age > STALLED_SECONDS => finding(
                Level::Failure,
                "stalled",
                &format!("its last sample is {} old", show::duration(age)),
            )
            .remedy("Look in `journalctl -u jobwatt`, and restart it."),
            _ if !failing.is_empty() => finding(
                Level::Failure,
                &failing.join(","),
                &format!("runs, but these sources fail in it: {}", failing.join(", ")),
            )
            .remedy(format_args!(
                "Its status page, {url}/, has the cause and the remedy."
            )),
            _ => finding(
                Level::Ok,
                "running",
                format!("{version} runs at {url}").trim_start(),
            ),
        }
    }
}

pub fn unknown_variables(names: &[String]) -> Option<Finding> {
    let detail = format!("jobwatt has no setting {}", show::some_of(names));
    let finding = Finding::new("settings", Level::Warning, "unknown", detail);
    (!names.is_empty()).then(|| finding.remedy("Check its spelling against --help."))
}

pub fn unusable_setting(why: &str) -> Finding {
    Finding::new("settings", Level::Failure, "refused", why)
        .remedy("The exporter does not start until this is mended.")
}

/// Nothing is written.
pub fn state_folder(folder: &Path, exporter: Option<&Scrape>) -> Finding {
    let finding = |level, code, detail: String| Finding::new("state", level, code, detail);
    let saves = exporter.and_then(|scrape| scrape.find("source_up", "source", "state"));
    if saves.is_some_and(|up| up.value() == 1.0) {
        return finding(
            Level::Ok,
            "saved",
            "the running exporter saves its counters".into(),
        );
    }
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
    let nearest = folder
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(&folder);
    let free = || -> io::Result<u64> {
        access(nearest.join("."), Access::WRITE_OK | Access::EXEC_OK)?;
        if !nearest.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let space = statvfs(nearest)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    };
    let remedy = "Without it, counters start from 0 at each restart and there are no records. Give a --state.dir on a local disk that jobwatt's user can write.";
    match free() {
        Ok(LEAST_FREE_BYTES..) if nearest == folder => {
            finding(Level::Ok, "writable", format!("{folder:?} can be written"))
        }
        Ok(LEAST_FREE_BYTES..) => finding(Level::Ok, "writable", format!("{folder:?} can be made")),
        Ok(_) => finding(
            Level::Failure,
            "full",
            format!("the file system of {folder:?} is full"),
        )
        .remedy(remedy),
        Err(error) => finding(
            Level::Failure,
            "unwritable",
            format!("this user cannot write {folder:?}: {error}"),
        )
        .remedy(remedy),
    }
}

pub fn collector(settings: Option<Settings>) -> Finding {
    let Some(settings) = settings else {
        return Finding::new("otlp", Level::Ok, "off", "off");
    };
    let endpoint = settings.endpoint.to_string();
    match otlp::knock(settings) {
        Ok(()) => Finding::new(
            "otlp",
            Level::Ok,
            "accepted",
            format_args!("{endpoint} accepts an empty push"),
        ),
        Err(problem) => Finding::of("otlp", Level::Failure, "failing", &problem),
    }
}
