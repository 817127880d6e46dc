//! The stores on which the shipped rules and dashboards, `job` and `report` are tested.

use std::path::Path;
use std::process::Command;

/// Debian's releases are on the `PATH`, and `tests/stores/build` builds the recent ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoreKind {
    DebianPrometheus,
    Prometheus3,
    DebianVictoriaMetrics,
    VictoriaMetrics,
}

impl StoreKind {
    pub const ALL: [Self; 4] = [
        Self::DebianPrometheus,
        Self::Prometheus3,
        Self::DebianVictoriaMetrics,
        Self::VictoriaMetrics,
    ];

    /// Every kind, unless the variable `STORES` names some, as in `STORES=Prometheus3`.
    pub fn under_test() -> Vec<Self> {
        let Ok(names) = std::env::var("STORES") else {
            return Self::ALL.into();
        };
        let kinds = names.split(',').map(Self::named).collect::<Result<_, _>>();
        kinds.unwrap_or_else(|remedy| panic!("STORES is {names}: {remedy}"))
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let mut all = Self::ALL.into_iter();
        (all.find(|kind| format!("{kind:?}") == name))
            .ok_or_else(|| format!("give one of {:?}", Self::ALL))
    }

    pub fn is_victoria_metrics(self) -> bool {
        matches!(self, Self::DebianVictoriaMetrics | Self::VictoriaMetrics)
    }

    /// A command that runs one of this release's programs, such as `prometheus` or `vmalert`.
    pub fn command(self, program: &str) -> Command {
        match self {
            Self::DebianPrometheus | Self::DebianVictoriaMetrics => Command::new(program),
            Self::Prometheus3 | Self::VictoriaMetrics => {
                let built = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("stores");
                Command::new(built.join(program))
            }
        }
    }
}
