//! The driver for a node's BMC over Redfish, the DMTF's HTTP interface. It gives the whole node's
//! power or energy.
//!
//! `chassis` chooses the chassis that is this node, and `gauge` finds where that has its reading.
//! From then on a poll asks only for that resource, and `readings` parses it. Every request goes
//! through the one `session`, and then through `client`.

mod chassis;
mod client;
mod config;
pub mod credentials;
mod gauge;
pub mod readings;
mod session;

use tokio::sync::watch;

use crate::model::{DeviceReading, Micros, Problem};
use crate::probe::devices::driver::{DeviceDriver, DriverReport, ReadInterrupter};
use client::BmcError;
pub use client::LOGIN_AND_LOGOUT_TIMEOUT;
pub use config::RedfishConfig;
use gauge::BmcGauge;
use readings::BmcReading;
use session::BmcSession;

/// The value of the label `meter` in the BMC's metrics.
pub const METER: &str = "redfish";

/// The least time between two polls, each of which is made for a sample. A BMC may answer one at once
/// and take 8 s over the next. The two readings are then still within the 10 s for which the ledger lets a meter be silent.
pub const POLL_INTERVAL: Micros = Micros::from_secs(2);

pub const SLOW_REMEDY: &str = "A slow BMC takes up to a minute for its first reading, so give doctor --doctor.watch=1m. If it stays silent, check the network and reset the BMC.";

/// How long after a fruitless search, or after the reading has gone, the search is made again. It
/// takes many requests.
const SEARCH_RETRY: Micros = Micros::from_secs(60);
/// How long a mean is used before a better reading is searched for, which a BMC that was still
/// starting may have by then.
const MEAN_RETRY: Micros = Micros::from_secs(600);

pub struct Redfish {
    session: BmcSession,
    /// The id of the chassis to read, if the user has named one.
    chassis: Option<String>,
    /// The result of the last search.
    gauge: Result<BmcGauge, Problem>,
    /// The time since boot at which to search again, if there is a reason to.
    search_at: Option<Micros>,
    /// The reading at which a counter has been seen to stand still.
    frozen_count: Option<BmcReading>,
    is_stopping: watch::Sender<bool>,
}

fn slow_problem() -> Problem {
    Problem::new("the BMC has not answered yet", SLOW_REMEDY)
}

impl Redfish {
    pub fn new(config: RedfishConfig) -> Self {
        let is_stopping = watch::Sender::new(false);
        Self {
            chassis: config.chassis.clone(),
            session: BmcSession::new(config, is_stopping.subscribe()),
            gauge: Err(slow_problem()),
            search_at: Some(Micros::ZERO),
            frozen_count: None,
            is_stopping,
        }
    }

    fn measure(&mut self, now: Micros) -> Result<BmcReading, Problem> {
        self.session.now = now;
        if self.search_at.is_some_and(|at| now >= at) {
            let found = chassis::find_gauge(
                &mut self.session,
                self.chassis.as_deref(),
                self.frozen_count,
            );
            self.search_at = match &found {
                Ok(gauge) => gauge.is_mean().then_some(now + MEAN_RETRY),
                Err(BmcError::Unusable(_)) => Some(now + SEARCH_RETRY),
                Err(BmcError::Unavailable(_)) => self.search_at,
            };
            self.gauge = found.map_err(BmcError::into_problem);
        }
        let gauge = self.gauge.as_mut().map_err(|problem| problem.clone())?;
        let reading = gauge.read(&mut self.session);
        match &reading {
            Ok(_) if gauge.frozen_count(now).is_some() => {
                self.frozen_count = gauge.frozen_count(now);
                self.search_at = Some(now);
            }
            Ok(_) if !gauge.is_mean() => self.search_at = None,
            Err(BmcError::Unusable(_)) => _ = self.search_at.get_or_insert(now + SEARCH_RETRY),
            Ok(_) | Err(BmcError::Unavailable(_)) => {}
        }
        reading.map_err(BmcError::into_problem)
    }
}

impl DeviceDriver for Redfish {
    fn read(&mut self, report: &mut DriverReport) {
        let reading = self.measure(report.now());
        let reading = reading.map_err(|problem| report.note_problem(problem)).ok();
        let value = reading.map(|reading| reading.value);
        report.readings.push(DeviceReading {
            averaged_over: reading.and_then(|reading| reading.averaged_over),
            ..DeviceReading::of_whole_node(METER, None, report.now(), value)
        });
    }

    fn silence_problem(&self) -> Option<Problem> {
        Some(slow_problem())
    }

    fn interrupter(&self) -> Option<ReadInterrupter> {
        let is_stopping = self.is_stopping.clone();
        Some(Box::new(move || _ = is_stopping.send_replace(true)))
    }

    fn stop(&mut self) -> Option<Problem> {
        self.session.close();
        self.session.left_open.take()
    }
}
