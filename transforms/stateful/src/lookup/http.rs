//! Rows from an HTTP service, one GET for each key, through any outage.
//!
//! A 500 may be the fault of the key or of the service. To tell which, it asks again for a key that
//! it has had an answer for, as a witness.

use std::time::Duration;

use faucet_common_http::{Caller, EndpointConfig, Meaning, Method, StatusCode, StatusCounters};
use faucet_core::policy::{Poison, Retry};
use faucet_core::record::{Position, View};
use faucet_core::{
    Check, Checkup, Error, ErrorKind, Link, Record, Result, RowError, StepContext, Template,
    async_trait,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{Answer, Table, Term};
use crate::failed;

const MAX_ROW_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct HttpTable {
    #[serde(flatten)]
    pub endpoint: EndpointConfig,
    /// How many requests may be under way.
    #[serde(default = "eight")]
    #[schemars(range(min = 1, max = 1024))]
    pub concurrency: usize,
}

fn eight() -> usize {
    8
}

impl HttpTable {
    pub(super) fn check(&self, check: &mut Check) {
        let Some(caller) = self.endpoint.check(check) else { return };
        if caller.url.is_fixed() {
            check.error("url", "it is the same for every key; put {{ key }} in its path or query");
        }
        for name in caller.templated_headers() {
            let problem = "one answer serves many records, so a header takes no template here";
            check.error(&format!("headers.{name}"), problem);
        }
    }

    pub(super) async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        self.endpoint.caller()?.examine(checkup).await;
        Ok(())
    }

    pub(super) async fn open(&self, context: &StepContext) -> Result<Service> {
        let (caller, StepContext { retry, monitor, .. }) = (self.endpoint.caller()?, context);
        caller.prepare().await?;
        let (link, node) = (monitor.link(), monitor.name().to_owned());
        link.up();
        let (statuses, concurrency) = (StatusCounters::new(monitor), self.concurrency.max(1));
        Ok(Service { caller, concurrency, retry: *retry, link, node, statuses, witness: None })
    }
}

pub(super) struct Service {
    pub caller: Caller,
    concurrency: usize,
    retry: Retry,
    link: Link,
    node: String,
    statuses: StatusCounters,
    witness: Option<Term>,
}

/// Why a request has no answer.
struct Fault {
    error: Error,
    /// How long the service asks to be left alone.
    asked: Option<Duration>,
    may_be_the_key: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, asked: None, may_be_the_key: false }
    }
}

impl Service {
    async fn get(&self, index: usize, term: &Term) -> (usize, Result<Answer, Fault>) {
        (index, self.ask_or_blame(term).await)
    }

    /// A key is to blame if it keeps failing, and the witness is answered after each failure.
    async fn ask_or_blame(&self, term: &Term) -> Result<Answer, Fault> {
        let mut failures = 0;
        loop {
            let (fault, witness) = match (self.ask(term).await, &self.witness) {
                (Err(fault), Some(witness)) if fault.may_be_the_key => (fault, witness),
                (result, _) => return result,
            };
            if !matches!(self.ask(witness).await, Ok(Ok(_))) {
                return Err(fault);
            }
            failures += 1;
            if failures == Poison::default().max_row_attempts {
                let blame = format!("it failed {failures} times while another key was answered");
                return Ok(Err(failed(format!("{blame}: {}", fault.error))));
            }
            sleep(self.retry.delay(failures)).await;
        }
    }

    async fn ask(&self, term: &Term) -> Result<Answer, Fault> {
        let caller = &self.caller;
        let request = caller.request(Method::GET, term.text.parse().expect("it was a URL's path"));
        let answer = caller.call(request, MAX_ROW_BYTES, caller.timeout()).await?;
        self.statuses.count(answer.status);
        if matches!(
            answer.status,
            StatusCode::NO_CONTENT | StatusCode::NOT_FOUND | StatusCode::GONE
        ) {
            return Ok(Ok(None));
        }
        let unfit = |what: String| failed(format!("the answer of {} is {what}", caller.server()));
        match (Meaning::of(answer.status, false), answer.is_whole.clone()) {
            (Meaning::Delivered, Err(error)) => Err(error.into()),
            (Meaning::Delivered, Ok(false)) => {
                Ok(Err(unfit(format!("over {MAX_ROW_BYTES} bytes"))))
            }
            (Meaning::Delivered, Ok(true)) => {
                let row = Record::parse_json(&answer.body.into(), Position::row(0));
                let row = row.map_err(|_| unfit("not JSON".to_owned()));
                Ok(row.map(|row| Some(row.payload().clone()).filter(|row| row != "null")))
            }
            (meaning @ (Meaning::Outage | Meaning::Retry), _) => Err(Fault {
                error: Error::connection(caller.describe(&answer)),
                asked: answer.retry_after,
                may_be_the_key: meaning == Meaning::Retry && answer.retry_after.is_none(),
            }),
            (Meaning::Rejected, _) => Ok(Err(failed(caller.describe(&answer)))),
            (Meaning::Fatal, _) => Err(caller.refusal(&answer).into()),
        }
    }

    /// Asks for what has no answer yet. After a fault it starts no further request, so each round
    /// begins with other keys, in case the first were to blame.
    async fn fill(
        &self,
        terms: &[&Term],
        answers: &mut [Option<Answer>],
        round: usize,
    ) -> Result<(), Fault> {
        let mut open = Vec::from_iter((0..terms.len()).filter(|index| answers[*index].is_none()));
        let first = (round * self.concurrency) % open.len().max(1);
        open.rotate_left(first);
        let (mut open, mut running, mut result) =
            (open.into_iter(), FuturesUnordered::new(), Ok(()));
        loop {
            while result.is_ok()
                && running.len() < self.concurrency
                && let Some(index) = open.next()
            {
                running.push(self.get(index, terms[index]));
            }
            match running.next().await {
                Some((index, Ok(answer))) => answers[index] = Some(answer),
                Some((_, Err(fault))) => result = result.and(Err(fault)),
                None => return result,
            }
        }
    }
}

#[async_trait]
impl Table for Service {
    /// A row is known by its URL, in which `{{ key }}` is the key and any other path the record's.
    fn term(&self, key: Term, view: &View<'_>) -> Result<Term, RowError> {
        let is_key = |value: &Template| value.as_lone_path().is_some_and(|it| it.as_str() == "key");
        let target = self.caller.url.render(|value| match is_key(value) {
            true => Ok(key.text.as_str().into()),
            false => value.render(view, ErrorKind::Transform),
        });
        let target = target.map_err(|error| failed(error.message))?;
        Ok(Term { text: target.to_string(), is_number: false })
    }

    async fn find(&mut self, terms: &[&Term]) -> Result<Vec<Answer>> {
        let (mut answers, mut outage) = (vec![None; terms.len()], self.retry.outage());
        let (mut known, mut since) = (0, Instant::now());
        for round in 0.. {
            let filled = self.fill(terms, &mut answers, round).await;
            if let Some(last) = answers.iter().rposition(|answer| matches!(answer, Some(Ok(_)))) {
                self.witness = Some(Term { text: terms[last].text.clone(), is_number: false });
            }
            let Err(Fault { error, asked, .. }) = filled else { break };
            if !error.is_connection() {
                return Err(error);
            }
            let count = answers.iter().flatten().count();
            if std::mem::replace(&mut known, count) < count {
                outage.over();
                since = Instant::now();
            }
            self.link.down();
            let backoff = outage.failed(&self.node, &error)?;
            let left = self.retry.give_up_after_secs.0.saturating_sub(since.elapsed());
            sleep(asked.map_or(backoff, |asked| asked.min(left).max(backoff))).await;
        }
        if !terms.is_empty() {
            self.link.up();
        }
        Ok(answers.into_iter().flatten().collect())
    }
}
