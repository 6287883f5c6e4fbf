//! Answers one request.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use faucet_common_http::header::{CONNECTION, WWW_AUTHENTICATE};
use faucet_common_http::{
    Activity, HeaderValue, Method, Request, Response, StatusCode, StatusCounters,
};
use faucet_core::{Error, Monitor, Result, SourceContext};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use crate::HttpSource;
use crate::budget::{Budget, Share};
use crate::guard::Guard;
use crate::pending::{Submission, Waiter};
use crate::reply::Refusal;
use crate::rows::RowMaker;

/// How often a request that waits looks whether it waits in vain.
const RECHECK: Duration = Duration::from_millis(500);

pub struct Handler {
    path: String,
    guard: Guard,
    max_body_bytes: usize,
    timeout: Duration,
    budget: Arc<Budget>,
    rows: RowMaker,
    submissions: mpsc::UnboundedSender<Submission>,
    monitor: Monitor,
    statuses: StatusCounters,
    is_peeking: bool,
    /// Set by each 503, and cleared by each look for idleness.
    was_used: AtomicBool,
    pub has_ended: AtomicBool,
}

impl Handler {
    pub fn new(
        config: &HttpSource,
        context: &SourceContext,
        submissions: mpsc::UnboundedSender<Submission>,
        is_peeking: bool,
    ) -> Result<Self> {
        let guard = Guard::new(config.auth.as_ref());
        let guard = guard.map_err(|(key, problem)| Error::config(problem).at(key))?;
        Ok(Self {
            path: config.path.clone(),
            max_body_bytes: config.max_body_bytes,
            timeout: config.timeout_secs.0,
            budget: Budget::new(context.limits.max_buffered_bytes),
            rows: RowMaker::new(config, &context.limits, guard.header().cloned()),
            guard,
            submissions,
            monitor: context.monitor.clone(),
            statuses: StatusCounters::new(&context.monitor),
            is_peeking,
            was_used: false.into(),
            has_ended: false.into(),
        })
    }

    /// Whether no request is under way, and none was turned away for now since the last call.
    pub fn is_idle(&self) -> bool {
        !self.was_used.swap(false, Relaxed) && self.budget.is_unused()
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        activity: Activity,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let mut response = match self.take(request, &activity).await {
            Ok(()) => Response::default(),
            Err(refusal) => refusal.into_response(),
        };
        let status = response.status();
        self.statuses.count(status);
        self.was_used.fetch_or(status == StatusCode::SERVICE_UNAVAILABLE, Relaxed);
        if status == StatusCode::UNAUTHORIZED
            && let Some(Ok(challenge)) = self.guard.challenge().map(HeaderValue::try_from)
        {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        if activity.is_crowded() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    async fn take(&self, request: Request<Incoming>, activity: &Activity) -> Result<(), Refusal> {
        let (head, body) = request.into_parts();
        let unknown = |reason| Refusal::new(StatusCode::UNAUTHORIZED, reason);
        if head.uri.path() != self.path {
            return Err(Refusal::new(StatusCode::NOT_FOUND, "nothing listens at this path"));
        } else if !matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "send a POST"));
        }
        self.guard.check_headers(&head.headers).map_err(unknown)?;
        let mut share = self.budget.share();
        let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
        let body = timeout(self.timeout, self.read(body, &mut share)).await.map_err(late)??;
        self.guard.check_body(&head.headers, &body).map_err(unknown)?;
        if self.has_ended.load(Relaxed) {
            return Err(Refusal::stopping());
        } else if self.monitor.is_held_up() {
            return Err(held_up());
        }
        let rows = self.rows.make(&head.headers, body, &mut share)?;
        // The headers are slices of the connection's buffer, which can now be used again.
        drop(head);
        if rows.is_empty() {
            return Ok(());
        }
        let (reply, answer) = oneshot::channel();
        let waiter = Waiter::new(reply, rows.len(), share);
        self.submissions.send((rows, waiter)).map_err(|_| Refusal::stopping())?;
        activity.busy(self.wait(answer)).await
    }

    /// It is charged as it arrives, since a stated length costs its sender nothing.
    async fn read(&self, mut body: Incoming, share: &mut Share) -> Result<Bytes, Refusal> {
        let most = self.max_body_bytes;
        let mut whole = Vec::new();
        while !body.is_end_stream() {
            if whole.len() as u64 + body.size_hint().lower() > most as u64 {
                return Err(too_large(most));
            }
            let Some(frame) = body.frame().await else { break };
            let broken = |_| Refusal::new(StatusCode::BAD_REQUEST, "the body broke off");
            let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
            if whole.len() + data.len() > most {
                return Err(too_large(most));
            } else if !share.grow(data.len()) {
                return Err(Refusal::full());
            }
            whole.extend_from_slice(&data);
        }
        Ok(whole.into_boxed_slice().into())
    }

    async fn wait(
        &self,
        mut answer: oneshot::Receiver<Result<(), Refusal>>,
    ) -> Result<(), Refusal> {
        let since = Instant::now();
        loop {
            match timeout(RECHECK.min(self.timeout), &mut answer).await {
                Ok(answer) => return answer.unwrap_or_else(|_| Err(Refusal::stopping())),
                Err(_) if self.is_peeking => {
                    return Err(Refusal::for_now("this is a preview, which keeps nothing"));
                }
                Err(_) if self.monitor.is_held_up() => return Err(held_up()),
                Err(_) if since.elapsed() >= self.timeout => {
                    return Err(Refusal::for_now("the destination has not confirmed it in time"));
                }
                Err(_) => {}
            }
        }
    }
}

fn held_up() -> Refusal {
    Refusal::for_now("the destination is down or blocked")
}

fn too_large(most: usize) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {most} bytes"))
}
