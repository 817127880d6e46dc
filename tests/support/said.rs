//! What a command that answers a question said.

use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
pub struct Said {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Said {
    pub fn by(command: &mut Command) -> Self {
        let output = command.env("TZ", "UTC").output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        serde_json::from_str(&self.out).unwrap()
    }

    #[track_caller]
    pub fn assert(&self, code: i32, phrases: &[&str]) {
        let text = if code == 2 { &self.err } else { &self.out };
        let has_all = phrases.iter().all(|phrase| text.contains(phrase));
        let is_half_an_answer = code == 2 && !self.out.is_empty();
        assert!(
            self.code == code && has_all && !is_half_an_answer,
            "exit {}\n{}{}",
            self.code,
            self.out,
            self.err
        );
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}
