//! The Redfish driver, against a BMC of our own on loopback.

mod bmc;
mod certificates;
mod program;
mod readings;
mod sessions;
mod vendors;

use jobwatt::internals::devices::drivers::redfish::RedfishConfig;
use jobwatt::internals::devices::{DeviceConfig, DeviceProbe};
use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::pin::ServerTrust;
use jobwatt::internals::{
    DeviceReading, DeviceValue, HttpOrigin, Limits, Micros, Problem, SourceCondition,
};

use crate::support::PATIENCE;
use crate::support::tree::Tree;
use bmc::{MockBmc, PASSWORD, USER};

/// The resource that [`vendors::server`] has its power in.
const POWER: &str = "/redfish/v1/Chassis/1/Power";

/// A node with the BMC's credentials in the file `bmc`.
fn node_with_credentials() -> Tree {
    let tree = Tree::new(1, 2);
    tree.write("bmc", format!("username={USER}\npassword='{PASSWORD}'"));
    tree
}

fn device_config(
    tree: &Tree,
    bmc: &MockBmc,
    edit: impl FnOnce(&mut RedfishConfig),
) -> DeviceConfig {
    let mut redfish = RedfishConfig {
        origin: HttpOrigin::parse(&bmc.url).unwrap().0,
        credentials: tree.path("bmc"),
        trust: ServerTrust::SystemAuthorities,
        chassis: None,
        state_folder: None,
        login_lock: Default::default(),
    };
    edit(&mut redfish);
    DeviceConfig {
        redfish: Some(redfish),
        timeout: PATIENCE,
        stop_timeout: PATIENCE,
        ..DeviceConfig::all_off()
    }
}

/// The driver on its thread, with a clock that moves only when the test says so.
struct PolledBmc {
    tree: Tree,
    probe: DeviceProbe,
    now: Micros,
}

impl PolledBmc {
    fn new(bmc: &MockBmc) -> Self {
        Self::with(bmc, |_| {})
    }

    fn with(bmc: &MockBmc, edit: impl FnOnce(&mut RedfishConfig)) -> Self {
        let tree = node_with_credentials();
        Self {
            probe: DeviceProbe::new(
                &tree.paths(),
                &device_config(&tree, bmc, edit),
                tree.probe_config().mode,
            )
            .unwrap(),
            tree,
            now: Micros::ZERO,
        }
    }

    fn after(&mut self, seconds: u64) -> Result<DeviceReading, Problem> {
        self.now += Micros::from_secs(seconds);
        let (progress, mut sources) = (ThreadProgress::default(), Vec::new());
        self.probe.request(self.now, &progress);
        let mut readings =
            (self.probe).collect(self.now, &progress, &mut sources, &mut Limits::default());
        let reading = readings.pop().unwrap();
        match sources.pop().unwrap().condition {
            SourceCondition::Up => Ok(reading),
            SourceCondition::Failing(problem) if reading.value.is_none() => Err(problem),
            other => panic!("{other:?} with {reading:?}"),
        }
    }

    #[track_caller]
    fn watts_after(&mut self, seconds: u64) -> f64 {
        match self.after(seconds).unwrap().value {
            Some(DeviceValue::Power(power)) => power.watts(),
            other => panic!("{other:?} is no power"),
        }
    }

    /// Asserts that the source fails, with `words` in its cause or remedy, and returns both.
    #[track_caller]
    fn fails_after(&mut self, seconds: u64, words: &str) -> String {
        let problem = self.after(seconds).unwrap_err().to_string();
        assert!(problem.contains(words), "{problem}");
        problem
    }
}
