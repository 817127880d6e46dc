//! The rules and dashboards that come with jobwatt.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::project_file;

pub fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(project_file(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut found: Vec<_> = all
        .filter(|path| path.to_str().unwrap().ends_with(ending))
        .collect();
    assert!(!found.is_empty());
    found.sort();
    found
}

pub fn yaml(path: &PathBuf) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

/// The elements of a list, or none if there is no list.
pub fn each(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn rules() -> Vec<Value> {
    let files: Vec<_> = files("alerts", ".rules.yml").iter().map(yaml).collect();
    let groups = files.iter().flat_map(|file| each(&file["groups"]));
    groups
        .flat_map(|group| each(&group["rules"]))
        .cloned()
        .collect()
}

pub fn dashboards() -> Vec<Value> {
    let read = |path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    files("dashboards", ".json").into_iter().map(read).collect()
}

/// Without the rows.
pub fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    each(&dashboard["panels"]).filter(|panel| panel["type"] != "row")
}

/// Those of `deploy/prometheus.env`.
pub fn prometheus_flags() -> Vec<String> {
    let file = fs::read_to_string(project_file("deploy/prometheus.env")).unwrap();
    let flags = file.lines().find_map(|line| line.strip_prefix("ARGS="));
    let flags = flags.unwrap().trim_matches('"').split(' ');
    flags.map(String::from).collect()
}
