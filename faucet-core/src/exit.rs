//! Lets a source keep a run from ending while that would put its rows at risk.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The end of a run, as a source sees it.
#[derive(Clone, Default)]
pub struct Exit {
    holds: watch::Sender<usize>,
    pub(crate) requested: CancellationToken,
}

/// While one exists, a failed run waits for its sources to close however long they take.
pub struct ExitHold(watch::Sender<usize>);

impl Exit {
    pub fn hold(&self) -> ExitHold {
        self.holds.send_modify(|holds| *holds += 1);
        ExitHold(self.holds.clone())
    }

    /// Whether the run was told to stop from outside, which overrides every hold.
    pub fn is_requested(&self) -> bool {
        self.requested.is_cancelled()
    }

    pub(crate) fn is_held(&self) -> bool {
        *self.holds.borrow() > 0 && !self.is_requested()
    }

    pub(crate) async fn released(&self) {
        let mut holds = self.holds.subscribe();
        self.requested.run_until_cancelled(holds.wait_for(|holds| *holds == 0)).await;
    }
}

impl Drop for ExitHold {
    fn drop(&mut self) {
        self.0.send_modify(|holds| *holds -= 1);
    }
}
