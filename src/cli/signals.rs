//! Lets a command that has something to undo end in good order when it gets a signal.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::syscall::unblock_signal;
use crate::model::Micros;

/// Returns a function that sleeps, and that fails once a signal has asked the process to end. The
/// check then returns in the usual way, and so removes its resctrl groups or logs out of the BMC.
pub fn interruptible_pause() -> Result<impl FnMut(Micros) -> Result<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    // slurmctld runs its MailProg with these signals blocked, and bash passes that on.
    let listen = |kind: SignalKind| {
        let listener = runtime.block_on(async { signal(kind) });
        listener.inspect(|_| unblock_signal(kind.as_raw_value()))
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    Ok(move |time: Micros| {
        runtime.block_on(async {
            tokio::select! {
                () = tokio::time::sleep(time.into()) => return Ok(()),
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            bail!("a signal stopped the check before it had a result")
        })
    })
}
