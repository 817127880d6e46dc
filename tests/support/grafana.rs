//! Renders dashboards in Chromium with Grafana's libraries, through the program in
//! `tools/grafana/renderer`, whose `protocol.ts` describes each field. Times are milliseconds since
//! 1970.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::{Deserialize, Serialize};

use super::project_file;

/// One browser, which renders one dashboard at a time.
pub struct Renderer {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Renderer {
    pub fn start() -> Self {
        let program = project_file("tools/grafana/build/render.js");
        assert!(
            program.exists(),
            "the renderer is not built. In tools/grafana, run `npm ci --ignore-scripts && npm run build`"
        );
        let mut process = Command::new("node")
            .arg(program)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("cannot run node. Install Node.js 20 or later");
        let answers = BufReader::new(process.stdout.take().unwrap());
        Self { process, answers }
    }

    /// Panics if anything went wrong, such as a query of a panel or of a variable.
    #[track_caller]
    pub fn render(&mut self, request: &RenderRequest) -> RenderedDashboard {
        let dashboard = self.render_with_errors(request);
        let errors = dashboard.errors.join("\n");
        assert!(errors.is_empty(), "{}:\n{errors}", request.url);
        dashboard
    }

    #[track_caller]
    pub fn render_with_errors(&mut self, request: &RenderRequest) -> RenderedDashboard {
        let line = serde_json::to_string(request).unwrap();
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "the renderer ended; its error is above");
        serde_json::from_str(&answer).unwrap()
    }
}

impl Drop for Renderer {
    fn drop(&mut self) {
        // This closes the renderer's input, at which it closes Chromium. A kill would not.
        _ = self.process.wait();
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RenderRequest {
    pub folder: PathBuf,
    pub store: String,
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub panels: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scrape_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screenshot: Option<PathBuf>,
}

impl RenderRequest {
    /// `store` is `127.0.0.1:PORT`, and `url` is `/d/UID?...`, such as a link's `href`. The
    /// dashboards are the project's, unless the variable DASHBOARDS names another folder.
    pub fn new(store: &str, url: &str) -> Self {
        let folder = std::env::var_os("DASHBOARDS");
        Self {
            folder: folder.map_or_else(|| project_file("dashboards"), PathBuf::from),
            store: store.into(),
            url: url.into(),
            panels: None,
            scrape_seconds: None,
            screenshot: None,
        }
    }

    pub fn panels(mut self, titles: &[&str]) -> Self {
        self.panels = Some(titles.iter().map(|&title| title.into()).collect());
        self
    }

    pub fn scrape_seconds(mut self, seconds: u32) -> Self {
        self.scrape_seconds = Some(seconds);
        self
    }

    pub fn screenshot(mut self, png: impl Into<PathBuf>) -> Self {
        self.screenshot = Some(png.into());
        self
    }
}

/// Returns the only item that has the name `wanted`.
#[track_caller]
fn only_named<'a, T>(items: &'a [T], wanted: &str, name: impl Fn(&T) -> &str) -> &'a T {
    let found: Vec<_> = items.iter().filter(|item| name(item) == wanted).collect();
    let names: Vec<_> = items.iter().map(name).collect();
    assert!(found.len() == 1, "{wanted:?} is not once in {names:?}");
    found[0]
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RenderedDashboard {
    pub errors: Vec<String>,
    pub uid: String,
    pub title: String,
    pub from: i64,
    pub to: i64,
    pub variables: Vec<ShownVariable>,
    pub links: Vec<ShownLink>,
    pub panels: Vec<ShownPanel>,
}

impl RenderedDashboard {
    #[track_caller]
    pub fn panel(&self, title: &str) -> &ShownPanel {
        only_named(&self.panels, title, |panel| &panel.title)
    }

    /// Finds a panel whose title a panel of another type has too.
    #[track_caller]
    pub fn panel_of_type(&self, kind: &str, title: &str) -> &ShownPanel {
        let mut panels = self.panels.iter();
        let found = panels.find(|panel| panel.kind == kind && panel.title == title);
        found.unwrap_or_else(|| panic!("no {kind} panel has the title {title:?}"))
    }

    /// Returns the one value of a stat panel. Without data, that has the panel's text for no value,
    /// and no number.
    #[track_caller]
    pub fn stat(&self, title: &str) -> ShownValue {
        let panel = self.panel_of_type("stat", title);
        match (panel.stats.as_slice(), &panel.no_value) {
            ([value], _) => value.clone(),
            ([], Some(text)) => ShownValue {
                text: text.clone(),
                ..ShownValue::default()
            },
            (values, _) => panic!("{title:?} does not show one value, but {values:#?}"),
        }
    }

    #[track_caller]
    pub fn table(&self, title: &str) -> &ShownTable {
        self.panel_of_type("table", title).table.as_ref().unwrap()
    }

    #[track_caller]
    pub fn variable(&self, name: &str) -> &ShownVariable {
        only_named(&self.variables, name, |variable| &variable.name)
    }

    /// Returns the address of one of the links at the top of the dashboard.
    #[track_caller]
    pub fn link(&self, title: &str) -> &str {
        &only_named(&self.links, title, |link| &link.title).href
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ShownVariable {
    pub name: String,
    pub text: String,
    #[allow(dead_code, reason = "only the fleet benchmark needs it")]
    pub queries: Vec<SentQuery>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct ShownLink {
    pub title: String,
    pub href: String,
}

#[derive(Clone, Debug, Deserialize)]
#[allow(dead_code, reason = "only the fleet benchmark needs it all")]
pub struct SentQuery {
    pub expr: String,
    pub seconds: f64,
    pub results: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ShownPanel {
    pub title: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub row: Option<String>,
    pub description: String,
    pub links: Vec<ShownLink>,
    pub errors: Vec<String>,
    pub queries: Vec<SentQuery>,
    pub no_value: Option<String>,
    pub stats: Vec<ShownValue>,
    pub table: Option<ShownTable>,
    pub series: Vec<ShownSeries>,
    pub y_axes: Vec<ShownAxis>,
    pub content: Option<String>,
}

impl ShownPanel {
    #[track_caller]
    pub fn series(&self, name: &str) -> &ShownSeries {
        only_named(&self.series, name, |series| &series.name)
    }
}

/// A value of a stat panel, or a table's cell, which has no title.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct ShownValue {
    pub title: String,
    pub text: String,
    pub numeric: Option<f64>,
    pub color: Option<String>,
    pub links: Vec<ShownLink>,
}

impl ShownValue {
    #[track_caller]
    pub fn number(&self) -> f64 {
        assert!(self.numeric.is_some(), "{:?} is no number", self.text);
        self.numeric.unwrap()
    }

    /// Returns the address of the value's only link.
    #[track_caller]
    pub fn href(&self) -> &str {
        assert!(self.links.len() == 1, "{self:?} has not one link");
        &self.links[0].href
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownTable {
    pub columns: Vec<String>,
    rows: Vec<Vec<ShownValue>>,
    pub overflows: bool,
    pub cut_off: Vec<CutOffText>,
}

impl ShownTable {
    /// Returns the rows in the order in which they are shown.
    pub fn rows(&self) -> Vec<ShownRow<'_>> {
        let columns = &self.columns;
        let rows = self.rows.iter();
        rows.map(|cells| ShownRow { columns, cells }).collect()
    }

    /// Returns the only row that has `text` in `column`.
    #[track_caller]
    pub fn row(&self, column: &str, text: &str) -> ShownRow<'_> {
        *only_named(&self.rows(), text, |row| &row.cell(column).text)
    }

    #[track_caller]
    pub fn texts(&self, column: &str) -> Vec<&str> {
        let rows = self.rows().into_iter();
        rows.map(|row| row.cell(column).text.as_str()).collect()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ShownRow<'a> {
    columns: &'a [String],
    pub cells: &'a [ShownValue],
}

impl<'a> ShownRow<'a> {
    #[track_caller]
    pub fn cell(&self, column: &str) -> &'a ShownValue {
        let index = self.columns.iter().position(|name| name == column);
        assert!(index.is_some(), "{column:?} is not in {:?}", self.columns);
        &self.cells[index.unwrap()]
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct CutOffText {
    pub column: String,
    pub text: String,
    pub header: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ShownSeries {
    pub name: String,
    pub color: Option<String>,
    pub points: Vec<(i64, Option<f64>)>,
    pub links: Vec<ShownLink>,
    /// The bars of a state timeline.
    #[serde(default)]
    pub states: Vec<serde_json::Value>,
}

impl ShownSeries {
    /// Returns the points' values, without the gaps.
    pub fn values(&self) -> Vec<f64> {
        self.points.iter().filter_map(|point| point.1).collect()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ShownAxis {
    pub max: Option<f64>,
}
