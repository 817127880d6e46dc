//! The cluster role's API and `--server`, on a history that is made by hand, with stand-ins for Slurm
//! and MUNGE. `system/users_on_slurm` does the same with the real ones.

mod answers;
mod client;
mod identity;
mod visibility;

use std::path::PathBuf;

use jobwatt::internals::*;
use serde_json::Value;

use crate::history::{hours, three_days};
use crate::support::command_output::CommandOutput;
use crate::support::controller::FakeCommands;
use crate::support::exporter::{Exporter, PROGRAM, command, http};
use crate::support::made_history::{MadeHistory, run_entries, slurm_run};
use crate::support::wait_for;

const SECRET: &str = "0123456789abcdef0123456789abcdef";
/// The query for the day in which the jobs run.
const DAY: &str = "from=2026-11-02&to=2026-11-03";

/// Job 1 is `a-user`'s, 2 is `b-user`'s, 3 is `sub-user`'s, and no owner of 4 is known. Each draws 100 W
/// times its id for an hour.
fn four_jobs() -> MadeHistory {
    let mut history = three_days();
    for (id, account) in [(1, "a"), (2, "b"), (3, "sub")] {
        history.add_job(
            id,
            account,
            "n1",
            hours(id.into(), u64::from(id) + 1),
            100 * u64::from(id),
        );
    }
    history.add("n1", run_entries(4, hours(4, 5), 400));
    history
}

struct ServedHistory {
    role: Exporter,
    slurm: FakeCommands,
}

impl ServedHistory {
    /// `coordinator` coordinates the accounts `a` and `sub`, `operator` is one, and `slurm` is
    /// `SlurmUser`. Jobs are private.
    fn new(history: &MadeHistory, flags: &[&str]) -> Self {
        let slurm = FakeCommands::new("NodeName=n1 State=IDLE\n");
        HistoryReader::back_up(&history.path(), &slurm.path("history.db")).unwrap();
        slurm.write("secret", format!("{SECRET}\r\n"));
        slurm.write(
            "sacctmgr.sh",
            r#"case "$*" in *config) cat database;; *) cat roles;; esac"#,
        );
        slurm.write(
            "roles",
            "a-user|None|\ncoordinator|None|a,sub\noperator|Operator|\n",
        );
        slurm.write(
            "munge.sh",
            r#"printf 'MUNGE:%s:\n' "$( (echo "$CALLER"; cat) | base64 -w0)""#,
        );
        slurm.write(
            "unmunge.sh",
            r#"cut -d: -f2 | base64 -d | { read -r user; printf 'TTL: 60\nUID: %s (1000)\n\n' "$user"; cat; }"#,
        );
        set_private_data(&slurm, "jobs", "jobs");
        let role = Exporter::listening(
            (slurm.cluster_role().args(flags).arg("--targets.exclude=n1"))
                .env("JOBWATT_HISTORY_FILE", slurm.path("history.db"))
                .env("JOBWATT_API_PROXY_SECRET_FILE", slurm.path("secret")),
        );
        Self { role, slurm }
    }

    fn file(&self) -> PathBuf {
        self.slurm.path("history.db")
    }

    fn send(&self, target: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request = (headers.iter())
            .fold(http().get(self.role.url(target)), |it, (name, value)| {
                it.header(*name, *value)
            });
        let mut response = request.call().unwrap();
        assert_eq!(response.headers()["cache-control"], "no-store");
        (
            response.status().as_u16(),
            response.body_mut().read_to_string().unwrap(),
        )
    }

    /// Asks as the proxy does.
    fn ask(&self, user: &str, target: &str) -> (u16, String) {
        self.send(
            target,
            &[
                ("Authorization", &format!("Bearer {SECRET}")),
                ("X-Remote-User", user),
            ],
        )
    }

    #[track_caller]
    fn json(&self, user: &str, target: &str) -> Value {
        let (status, body) = self.ask(user, target);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The ids in the day's list of all that the user may see, oldest first.
    #[track_caller]
    fn listed(&self, user: &str) -> Vec<String> {
        let mut ids = texts(
            &self.json(user, &format!("/api/v1/jobs?{DAY}&all_users=true"))["jobs"],
            "id",
        );
        ids.reverse();
        ids
    }

    /// Waits until a change in Slurm has been read.
    #[track_caller]
    fn until_listed(&self, user: &str, ids: &[&str]) {
        wait_for("Slurm's rules to be read", || {
            let (_, body) = self.ask(
                user,
                &format!("/api/v1/jobs?{DAY}&all_users=true&sort=energy"),
            );
            let list: Value = serde_json::from_str(&body).ok()?;
            let mut listed = list.get("jobs").map(|jobs| texts(jobs, "id"))?;
            listed.reverse();
            std::thread::sleep(std::time::Duration::from_millis(50));
            (listed == ids).then_some(())
        });
    }

    /// Runs a command with `--server` as this user. Its arguments have spaces between them.
    fn run(&self, user: &str, arguments: &str) -> CommandOutput {
        CommandOutput::of(self.client(user).args(arguments.split(' ')))
    }

    fn client(&self, user: &str) -> std::process::Command {
        let mut client = command(PROGRAM);
        client
            .env(
                "PATH",
                format!("{}:/usr/bin:/bin", self.slurm.path("").display()),
            )
            .env("CALLER", user)
            .env("JOBWATT_SERVER", self.role.url(""));
        client
    }
}

/// As in Slurm, sacctmgr prints the local slurm.conf's setting before slurmdbd's.
fn set_private_data(slurm: &FakeCommands, of_controller: &str, of_database: &str) {
    let storage = "AccountingStorageType = accounting_storage/slurmdbd";
    slurm.write(
        "config",
        format!("{storage}\nPrivateData = {of_controller}\nSlurmUser = slurm(64030)\n"),
    );
    slurm.write(
        "database",
        format!("PrivateData = none\n\nSlurmDBD configuration:\nPrivateData = {of_database}\n"),
    );
}

fn texts(items: &Value, field: &str) -> Vec<String> {
    let text = |item: &Value| item[field].as_str().map(String::from);
    items.as_array().unwrap().iter().filter_map(text).collect()
}
