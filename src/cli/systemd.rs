//! Telling systemd that the exporter is ready, and that it still works.

use std::time::Duration;

use sd_notify::{NotifyState, notify, watchdog_enabled};
use tokio::time::sleep;
use tracing::warn;

use crate::sampler::Sampler;

/// It runs beside the server, so a server that hangs stops it too. Without systemd it does nothing.
pub async fn report(sampler: Option<&Sampler>) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let last_sample = || sampler.and_then(Sampler::last_sample);
    while sampler.is_some() && last_sample().is_none() {
        sleep(Duration::from_millis(20)).await;
    }
    if let Err(error) = notify(&[NotifyState::Ready]) {
        warn!(
            "cannot tell systemd that jobwatt is ready: {error}. Let the unit use AF_UNIX sockets."
        );
    }
    let Some(deadline) = watchdog_enabled() else {
        return;
    };
    let mut reported = last_sample();
    loop {
        sleep(deadline / 4).await;
        let latest = last_sample();
        if std::mem::replace(&mut reported, latest) != latest || sampler.is_none() {
            // If this is lost, systemd acts and says why.
            _ = notify(&[NotifyState::Watchdog]);
        }
    }
}
