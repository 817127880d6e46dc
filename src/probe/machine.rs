//! Facts that are read once: `/proc/cpuinfo`, the cpufreq bounds and the boot id.

use std::fs;
use std::path::Path;

use super::Paths;
use super::file::{read, value};
use crate::model::Kilohertz;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Processor {
    /// Empty if unknown.
    pub model: String,
    pub is_amd: bool,
}

impl Processor {
    pub fn read(paths: &Paths) -> Self {
        let parse = |text: &str| Some(Self::parse(text));
        read(&paths.procfs.join("cpuinfo"), parse).unwrap_or_default()
    }

    pub fn parse(cpuinfo: &str) -> Self {
        let field = |name: &str| {
            let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
            fields.find_map(|(key, value)| (key.trim() == name).then_some(value.trim()))
        };
        let arm = || {
            Some(format!(
                "{} {}",
                field("CPU implementer")?,
                field("CPU part")?
            ))
        };
        let model = field("model name").or(field("cpu")).map(String::from);
        let model = model.or_else(arm).unwrap_or_default();
        let words: Vec<_> = model.split_whitespace().collect();
        let printable = words.join(" ").replace(char::is_control, "");
        Self {
            model: printable.chars().take(128).collect(),
            is_amd: matches!(field("vendor_id"), Some("AuthenticAMD" | "HygonGenuine")),
        }
    }
}

/// The lowest minimum and the highest maximum of any CPU.
pub fn frequency_bounds(paths: &Paths) -> (Option<Kilohertz>, Option<Kilohertz>) {
    let bounds = |file: &'static str| {
        let cpus = fs::read_dir(paths.cpus()).into_iter().flatten().flatten();
        cpus.filter_map(move |cpu| read(&cpu.path().join("cpufreq").join(file), value).ok())
            .map(Kilohertz)
            .filter(|bound| !bound.is_zero())
    };
    (
        bounds("cpuinfo_min_freq").min(),
        bounds("cpuinfo_max_freq").max(),
    )
}

/// Saved times are on the real clock, so a stand-in `/proc` without a boot id gets the real one.
pub fn boot_id(paths: &Paths) -> Option<String> {
    [&paths.procfs, Path::new("/proc")]
        .iter()
        .find_map(|procfs| {
            let id = read(&procfs.join("sys/kernel/random/boot_id"), value::<String>);
            id.ok().filter(|id| !id.is_empty())
        })
}

pub fn short_host_name() -> String {
    let name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    name.split('.').next().unwrap_or_default().into()
}
