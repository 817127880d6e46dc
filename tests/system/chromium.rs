//! Runs headless Chromium, and drives one tab through the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::exporter::Process;
use crate::support::wait_for;

/// Prepares a Chromium that keeps its files in `profile`, and can reach only 127.0.0.1.
pub fn headless(profile: &Path) -> Command {
    let mut chromium = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]);
    let is_root = rustix::process::geteuid().is_root();
    chromium.args(is_root.then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.display()));
    chromium
}

pub struct BrowserTab {
    browser: Process,
    answers: BufReader<ChildStdout>,
    /// `None` until the tab is attached.
    session: Option<Value>,
    last_id: u64,
    _profile: TempDir,
}

impl BrowserTab {
    pub fn open() -> Self {
        let profile = TempDir::new().unwrap();
        let chromium = headless(profile.path());
        // Chromium reads commands from descriptor 3 and answers on 4.
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
        ]);
        shell.arg(chromium.get_program()).args(chromium.get_args());
        shell.arg("--remote-debugging-pipe");
        let mut child = (shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
        let mut tab = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            browser: Process(child),
            session: None,
            last_id: 0,
            _profile: profile,
        };
        let made = tab.call("Target.createTarget", json!({"url": "about:blank"}));
        let target = json!({"targetId": made["result"]["targetId"], "flatten": true});
        tab.session = Some(tab.call("Target.attachToTarget", target)["result"]["sessionId"].take());
        tab
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        write!(self.browser.0.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            let text = bytes.strip_suffix(b"\0").expect("Chromium has exited");
            let answer: Value = serde_json::from_slice(text).unwrap();
            if answer["id"] == self.last_id {
                return answer;
            }
        }
    }

    /// Returns the value of a JavaScript expression, in which `$` and `$$` select elements. It is
    /// `null` if one page is just giving way to another.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let selectors = "s => document.querySelector(s), s => [...document.querySelectorAll(s)]";
        let expression = format!("(($, $$) => ({expression}))({selectors})");
        let parameters = json!({"expression": expression, "returnByValue": true});
        let mut result = self.call("Runtime.evaluate", parameters)["result"].take();
        assert!(
            result["exceptionDetails"].is_null(),
            "{expression}: {result}"
        );
        result["result"]["value"].take()
    }

    /// Evaluates an expression that leads to another page, and waits until that has loaded.
    #[track_caller]
    pub fn leave_by(&mut self, expression: &str) {
        self.evaluate(&format!("window.isLeft = true, {expression}"));
        wait_for("the next page", || {
            let has_loaded = self.evaluate("!window.isLeft && document.readyState == 'complete'");
            (has_loaded == true).then_some(())
        });
    }
}

impl Drop for BrowserTab {
    /// Chromium ends its own child processes and exits when its pipe closes, and waiting closes it.
    fn drop(&mut self) {
        _ = self.browser.0.wait();
    }
}
