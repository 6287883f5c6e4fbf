//! SIGTERM, SIGHUP and Ctrl-C.

use faucet_core::{Control, Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::inherited;

/// From its making on, none of them kills the process.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// Unset under `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: (!inherited::ignores_hangups()).then(hangups).transpose()?,
        })
    }

    /// Waits for a request to stop.
    pub async fn next(&mut self) {
        let Some(mut hangup) = self.hangup.take() else { return self.again().await };
        tokio::select! {
            _ = hangup.recv() => {}
            () = self.again() => {}
        }
    }

    /// Waits for a request to stop at once. SIGHUP is none: a terminal that closes sends two.
    pub async fn again(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

pub fn hangups() -> Result<Signal> {
    listen(SignalKind::hangup())
}

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Error::fatal(format!("cannot listen for signals: {error}")))
}

/// The first signal stops the run, and the second abandons it.
pub fn stop_on_signals(control: &Control) -> Result<()> {
    let (mut signals, control) = (Signals::listen()?, control.clone());
    tokio::spawn(async move {
        signals.next().await;
        control.stop();
        tracing::info!(
            "stopping: settling the rows in flight; signal again to leave them at their source"
        );
        signals.again().await;
        control.abort();
    });
    Ok(())
}
