//! Sets up a site as one with `PrivateData` would be: both roles have a password, and the cluster role
//! runs as an unprivileged operator. It also has the three ways in which a user asks.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::certificates::basic_auth_section;
use crate::support::command_output::CommandOutput;
use crate::support::exporter::{Exporter, PROGRAM, command, http};
use crate::support::real_node::{SimulatedMeter, command_with_real_proc, metered_tree};
use crate::support::tree::Tree;
use crate::support::wait_for;
use crate::system::lab::Lab;
use crate::system::succeed;

/// Every Debian has these users. This one is in `optics`, a sub-account of `physics`.
pub const OPTICIAN: &str = "daemon";
pub const BIOLOGIST: &str = "bin";
/// This one coordinates `physics`, and runs jobs in `biology`.
pub const COORDINATOR: &str = "sys";
pub const OPERATOR: &str = "games";
const CLUSTER_ROLE: &str = "backup";

pub const PASSWORD: &str = "the-password-that-prometheus-has";
pub const PROXY_SECRET: &str = "the-secret-that-only-the-proxy-has";
/// The cluster role keeps Slurm's rules for this long.
const SLURM_INTERVAL: Duration = Duration::from_millis(500);

/// The fields are dropped in this order, so the lab outlives its clients.
pub struct Site {
    pub role: Exporter,
    pub node: Exporter,
    _meter: SimulatedMeter,
    pub tree: Tree,
    pub lab: Lab,
    /// The users may be unable to read the build folder, so this has a copy of jobwatt.
    folder: TempDir,
}

pub struct HttpAnswer {
    pub status: u16,
    pub body: String,
}

impl HttpAnswer {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

fn as_user(lab: &Lab, user: &str, program: impl AsRef<Path>) -> Command {
    let mut setpriv = command("setpriv");
    setpriv
        .args(["--reuid", user, "--regid", user, "--clear-groups"])
        .arg(program.as_ref())
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("SLURM_CONF", lab.slurm_conf())
        .env("JOBWATT_MUNGE_SOCKET", lab.munge_socket())
        .current_dir(lab.work_folder());
    setpriv
}

fn add_users(lab: &Lab) {
    for change in [
        "add account optics parent=physics".into(),
        format!("add user {OPTICIAN} account=optics"),
        format!("add user {BIOLOGIST},{COORDINATOR} account=biology"),
        format!("add user {OPERATOR},{CLUSTER_ROLE} account=optics adminlevel=operator"),
        format!("add coordinator account=physics names={COORDINATOR}"),
    ] {
        let mut sacctmgr = lab.client("sacctmgr");
        succeed(sacctmgr.arg("--immediate").args(change.split(' ')));
    }
}

impl Site {
    pub fn up() -> Self {
        let lab = Lab::up(&[
            ("SLURM_LAB_ACCOUNTS", "physics,biology"),
            ("SLURM_LAB_EXTRA_CONF", "PrivateData=jobs,usage,users"),
            (
                "SLURM_LAB_EXTRA_DBD",
                "PrivateData=accounts,jobs,usage,users",
            ),
        ]);
        add_users(&lab);
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        succeed(Command::new("cp").arg(PROGRAM).arg(path("jobwatt")));
        fs::create_dir(path("role")).unwrap();
        fs::write(path("role/web.yml"), basic_auth_section(PASSWORD, 4)).unwrap();
        fs::write(path("role/password"), PASSWORD).unwrap();
        fs::write(path("role/secret"), PROXY_SECRET).unwrap();
        let change =
            |program, to| succeed(Command::new(program).args(["-R", to]).arg(path("role")));
        change("chown", CLUSTER_ROLE);
        change("chmod", "go=");

        let tree = metered_tree();
        let node = Exporter::listening(
            command_with_real_proc(&tree, "/sys/fs/cgroup".as_ref())
                .env("SLURM_CONF", lab.slurm_conf())
                .env("JOBWATT_WEB_CONFIG_FILE", path("role/web.yml"))
                .arg("--sample.interval=200ms"),
        );
        let role = Exporter::listening(
            as_user(&lab, CLUSTER_ROLE, path("jobwatt"))
                .current_dir(path("role"))
                .args(["cluster", "--targets.exclude=ghost*,sleepy*"])
                .args(["--targets.port", node.address.rsplit(':').next().unwrap()])
                .arg(format!("--slurm.interval={}ms", SLURM_INTERVAL.as_millis()))
                .args(["--history.file=history.db", "--history.interval=500ms"])
                .args(["--history.scheme=http", "--history.user=prometheus"])
                .args(["--history.password-file=password", "--price=0.25 EUR"])
                .args([
                    "--web.config.file=web.yml",
                    "--api.proxy-secret-file=secret",
                ]),
        );
        Self {
            role,
            node,
            _meter: SimulatedMeter::drive(&tree),
            tree,
            lab,
            folder,
        }
    }

    pub fn as_user(&self, user: &str, program: &str) -> Command {
        as_user(&self.lab, user, program)
    }

    /// Sets `PrivateData` in slurm.conf and in slurmdbd.conf, and has both daemons read their files.
    pub fn set_private_data(&self, [of_controller, of_database]: [&str; 2]) {
        let replace = |file: PathBuf, value: &str| {
            let text = fs::read_to_string(&file).unwrap();
            let others = text.lines().filter(|line| !line.starts_with("PrivateData"));
            let setting = (!value.is_empty()).then(|| format!("PrivateData={value}"));
            let lines = Vec::from_iter(others.chain(setting.as_deref()));
            fs::write(file, lines.join("\n") + "\n").unwrap();
        };
        let conf = self.lab.slurm_conf();
        replace(conf.with_file_name("slurmdbd.conf"), of_database);
        replace(conf, of_controller);
        self.lab.run("sacctmgr", &["--immediate", "reconfigure"]);
        self.lab.run("scontrol", &["reconfigure"]);
        self.outlast_kept_rules();
    }

    /// Waiting for the right answer instead would pass even if old rules were kept for too long.
    pub fn outlast_kept_rules(&self) {
        std::thread::sleep(SLURM_INTERVAL);
    }

    /// Runs jobwatt with `--server`. `arguments` has spaces between its words.
    pub fn jobwatt(&self, user: &str, arguments: &str) -> CommandOutput {
        let mut jobwatt = as_user(&self.lab, user, self.folder.path().join("jobwatt"));
        jobwatt.args(arguments.split(' '));
        jobwatt.args(["--server", &self.role.url("")]);
        wait_for("the limit on the rate", || {
            Some(CommandOutput::of(&mut jobwatt)).filter(|it| !it.stderr.contains("too often"))
        })
    }

    /// Makes a credential for `host` and `target` with the shell's tools alone. `flags` are munge's.
    pub fn credential(&self, user: &str, host: &str, target: &str, flags: &[&str]) -> String {
        let script = r#"sum=$(printf 'GET %s' "$0" | sha256sum | cut -d' ' -f1)
            printf 'jobwatt:%s' "$sum" | munge --socket "$JOBWATT_MUNGE_SOCKET" "$@""#;
        let mut shell = self.as_user(user, "sh");
        shell.args(["-c", script, &format!("{host}{target}")]);
        succeed(shell.args(flags)).trim().into()
    }

    pub fn get(&self, target: &str, headers: &[(&str, String)]) -> HttpAnswer {
        let request = (headers.iter()).fold(http().get(self.role.url(target)), |request, it| {
            request.header(it.0, &it.1)
        });
        let mut response = request.call().unwrap();
        HttpAnswer {
            status: response.status().as_u16(),
            body: response.body_mut().read_to_string().unwrap(),
        }
    }

    fn get_in_turn<const N: usize>(
        &self,
        target: &str,
        headers: impl Fn() -> [(&'static str, String); N],
    ) -> HttpAnswer {
        wait_for("the limit on the rate", || {
            Some(self.get(target, &headers())).filter(|answer| answer.status != 429)
        })
    }

    /// Asks as a user's script would.
    pub fn by_munge(&self, user: &str, target: &str) -> HttpAnswer {
        self.get_in_turn(target, || {
            let credential = self.credential(user, &self.role.address, target, &["--ttl=60"]);
            [("Authorization", format!("Munge {credential}"))]
        })
    }

    /// Asks as a portal would.
    pub fn by_proxy(&self, user: &str, target: &str) -> HttpAnswer {
        self.get_in_turn(target, || {
            [
                ("Authorization", format!("Bearer {PROXY_SECRET}")),
                ("X-Remote-User", user.into()),
            ]
        })
    }
}
