//! Keeps a connection's OAuth 2 token fresh.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use faucet_common_http::{Renewal, Token};
use faucet_core::Result;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// A token's expiry is in whole seconds, so the broker may see it this much sooner.
const ROUNDING: Duration = Duration::from_secs(1);

pub struct Renewer {
    tokens: mpsc::Receiver<Result<Token>>,
    /// When each token expires: the one that the broker has, then those on their way to it.
    expiries: VecDeque<Instant>,
    /// A channel may still refuse what it was sent then, after the next token is accepted.
    had_lapsed: bool,
    _task: AbortOnDropHandle<()>,
}

impl Renewer {
    pub fn start(mut renewal: Renewal) -> Self {
        let (expiries, (sender, tokens)) = ([renewal.token.expires_at].into(), mpsc::channel(1));
        let task = tokio::spawn(async move {
            loop {
                let next = renewal.renew().await.map(|()| renewal.token.clone());
                let is_last = next.is_err();
                if sender.send(next).await.is_err() || is_last {
                    return;
                }
            }
        });
        Self { tokens, expiries, had_lapsed: false, _task: AbortOnDropHandle::new(task) }
    }

    /// The next token to send, or why the connection cannot go on.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Token>> {
        let Poll::Ready(Some(next)) = self.tokens.poll_recv(context) else { return Poll::Pending };
        self.expiries.extend(next.as_ref().map(|token| token.expires_at));
        Poll::Ready(next)
    }

    pub fn accepted(&mut self) {
        self.had_lapsed = self.has_lapsed();
        self.expiries.pop_front();
    }

    /// Whether the broker's token is or was too old, as after an alarm in which it read nothing. What it
    /// refuses then is no fault of the settings or of a row.
    pub fn has_lapsed(&self) -> bool {
        self.had_lapsed
            || self.expiries.front().is_some_and(|expiry| Instant::now() + ROUNDING >= *expiry)
    }
}
