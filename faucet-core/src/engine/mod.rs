//! Runs a pipeline: opens its connectors, gives each a task, and closes them in a safe order.
//!
//! ```text
//! input ─ flow ─┬─ backlog ─ output ─ verdict ─┬─ ledger ─ the source's Ack
//!               └───────── poison ─────────────┴─ the DLQ, itself an output
//! ```

mod backlog;
mod flow;
mod gather;
mod input;
mod ledger;
mod output;
mod oversize;
mod poison;
mod run_state;
mod schemas;
#[cfg(test)]
mod tests;
mod verdict;
mod watchdog;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flow::Flow;
use input::Reader;
use output::Writer;
use poison::{DeadLetterQueue, PoisonHandler};
use run_state::RunState;
use tokio::task::JoinSet;
use tokio::time::Instant;
use verdict::Judge;

use crate::policy::Action;
use crate::state::StateFile;
use crate::{
    Check, Control, Ending, Error, Monitor, Pipeline, Result, Sink, SinkContext, Source,
    SourceContext,
};

/// How long a stopping run may take to settle what it holds.
const GRACE: Duration = Duration::from_secs(25);
/// How long the connectors of an abandoned run may take to close.
const LAST_WORDS: Duration = Duration::from_secs(4);
const HELD_AFTER: Duration = Duration::from_secs(2);

/// An open connector, with the title under which its errors appear.
enum Node {
    Source(String, Box<dyn Source>),
    Sink(String, Box<dyn Sink>),
}

struct Monitors {
    inputs: Vec<Monitor>,
    /// One for each output, then the DLQ's.
    sinks: Vec<Monitor>,
}

pub async fn run(pipeline: &Pipeline, control: &Control) -> Result<()> {
    control.0.span.lock().expect("no holder panics").0 = Some(Instant::now());
    check(pipeline)?;
    let flows = Flow::build(pipeline)?;
    let monitors = Monitors::new(pipeline, control);
    let run = Arc::new(RunState::new(pipeline, control, &monitors.inputs));
    let work = async {
        let mut nodes = Vec::new();
        match control.0.abort.run_until_cancelled(open(pipeline, &run, &monitors, &mut nodes)).await
        {
            Some(Ok(true)) => nodes = drive(pipeline, &run, &monitors, flows, nodes).await,
            Some(Ok(false)) => {}
            Some(Err(error)) => run.fail(error),
            None => run.fail(Error::fatal("stopped while connecting")),
        }
        close(&run, nodes).await;
    };
    tokio::select! {
        () = work => {}
        never = log_failure_if_held(&run) => match never {},
        () = abandon_when_overdue(control) => run.fail_also(Error::fatal("a connector did not close in time; some rows may be delivered again")),
    }
    control.0.opened.store(false, Relaxed);
    monitors.inputs.iter().chain(&monitors.sinks).for_each(Monitor::retire);
    control.0.span.lock().expect("no holder panics").1 = Some(Instant::now());
    run.failure().map_or(Ok(()), Err)
}

async fn abandon_when_overdue(control: &Control) {
    control.0.stop.cancelled().await;
    control.0.abort.run_until_cancelled(tokio::time::sleep(GRACE)).await;
    control.0.abort.cancel();
    tokio::time::sleep(LAST_WORDS).await;
    while control.0.exit.is_held() {
        control.0.exit.released().await;
        tokio::time::sleep(LAST_WORDS).await;
    }
}

/// A failure is reported when the run ends, which a source may put off for long.
async fn log_failure_if_held(run: &RunState) -> Infallible {
    run.failed.cancelled().await;
    loop {
        tokio::time::sleep(HELD_AFTER).await;
        if let Some(failure) = run.failure().filter(|_| run.control.0.exit.is_held()) {
            tracing::error!("the run has failed: {failure}");
            return std::future::pending().await;
        }
    }
}

/// A pipeline built in code has had no loader to check it.
fn check(pipeline: &Pipeline) -> Result<()> {
    if pipeline.inputs.is_empty() || pipeline.outputs.is_empty() {
        return Err(Error::config("a pipeline needs a source and a sink"));
    }
    if pipeline.inputs.len() >= u16::MAX.into() {
        return Err(Error::config("a pipeline must have fewer than 65535 inputs"));
    }
    let mut check = Check::default();
    let steps = pipeline.inputs.iter().flat_map(|input| &input.steps).chain(&pipeline.steps);
    let branch_steps =
        pipeline.outputs.iter().flat_map(|output| output.when.iter().chain(&output.steps));
    steps.chain(branch_steps).for_each(|step| step.transform.check(&mut check));
    pipeline.inputs.iter().for_each(|input| input.source.check(&mut check));
    pipeline.sinks().iter().for_each(|(_, sink, upstream)| sink.check(upstream, &mut check));
    let errors: Vec<String> =
        check.errors.iter().map(|error| format!("{}: {}", error.key, error.message)).collect();
    if errors.is_empty() { Ok(()) } else { Err(Error::config(errors.join("\n"))) }
}

impl Monitors {
    fn new(pipeline: &Pipeline, control: &Control) -> Self {
        let monitor = |connector: &str, node: &str| Monitor::new(&pipeline.name, connector, node);
        let inputs: Vec<_> =
            pipeline.inputs.iter().map(|input| monitor(&input.connector, &input.name)).collect();
        let outputs =
            pipeline.outputs.iter().map(|output| monitor(&output.connector, &output.name));
        let sinks: Vec<_> =
            outputs.chain(pipeline.dlq.iter().map(|dlq| monitor(&dlq.connector, "dlq"))).collect();
        *control.0.monitors.lock().expect("no holder panics") = [&inputs[..], &sinks].concat();
        Self { inputs, sinks }
    }
}

/// Opens the sinks, and only then the sources: a consumer that starts in vain spends deliveries.
/// Returns whether all are open; they are not if the run was stopped meanwhile.
async fn open(
    pipeline: &Pipeline,
    run: &Arc<RunState>,
    monitors: &Monitors,
    nodes: &mut Vec<Node>,
) -> Result<bool> {
    let state = pipeline
        .state
        .as_ref()
        .map(|directory| StateFile::open(directory, &pipeline.name))
        .transpose()?;
    let state_of = |role: &str, monitor: &Monitor| {
        state.as_ref().map(|file| file.node(format!("{role}:{}", monitor.name())))
    };
    let stop = &run.control.0.stop;
    for ((title, config, upstream), monitor) in pipeline.sinks().into_iter().zip(&monitors.sinks) {
        let state = state_of(if upstream.is_dlq { "dlq" } else { "sink" }, monitor);
        let (limits, retry) = (run.limits, run.resilience.retry);
        let context = SinkContext { upstream, limits, retry, state, monitor: monitor.clone() };
        let Some(sink) = watchdog::open(run, &title, &**config, context).await else {
            return Ok(false);
        };
        let sink = sink.map_err(|error| error.at(&title))?;
        nodes.push(Node::Sink(title, sink));
    }
    for (input, monitor) in pipeline.inputs.iter().zip(&monitors.inputs) {
        let title = input.title();
        let context = SourceContext {
            stop: run.stop_reading.clone(),
            exit: run.control.0.exit.clone(),
            limit: pipeline.limit,
            limits: run.limits,
            retry: run.resilience.retry,
            state: state_of("source", monitor),
            needs_ids: pipeline.outputs.iter().any(|output| output.sink.needs_ids()),
            monitor: monitor.clone(),
        };
        let Some(source) = stop.run_until_cancelled(input.source.open(context)).await else {
            return Ok(false);
        };
        let source = source.map_err(|error| error.at(&title))?;
        nodes.push(Node::Source(title, source));
        if !monitor.has_queues() {
            monitor.queue("");
        }
    }
    Ok(true)
}

/// Moves rows until every task has ended, and hands the connectors back.
async fn drive(
    pipeline: &Pipeline,
    run: &Arc<RunState>,
    monitors: &Monitors,
    flows: Vec<Flow>,
    nodes: Vec<Node>,
) -> Vec<Node> {
    let (mut feeds, inboxes): (Vec<_>, Vec<_>) =
        monitors.sinks.iter().map(|_| output::channel()).unzip();
    let dlq = pipeline.dlq.as_ref().and_then(|dlq| {
        Some(DeadLetterQueue {
            sender: feeds.pop()?.sender,
            max_failures: dlq.max_failures_total,
            failures: Arc::default(),
        })
    });
    let action = run.resilience.poison.map_or(Action::Dlq, |poison| poison.action);
    let disposal = |monitor: &Monitor| PoisonHandler::new(run, action, dlq.clone(), monitor);
    let mut sinks = monitors.sinks.iter().zip(inboxes).enumerate();
    let (mut inputs, mut flows) = (monitors.inputs.iter().zip(0..), flows.into_iter());
    let mut tasks = JoinSet::new();
    for node in nodes {
        let (run, abort) = (Arc::clone(run), run.control.0.abort.clone());
        match node {
            Node::Sink(title, mut sink) => {
                let (index, (monitor, inbox)) = sinks.next().expect("each sink has a monitor");
                let judge = Judge::new(
                    &run,
                    title.clone(),
                    (index < feeds.len()).then(|| disposal(monitor)),
                    monitor,
                );
                let writer = Writer::new(&run, inbox, sink.pace(), judge, monitor);
                tasks.spawn(async move {
                    abort.run_until_cancelled(writer.write_all(&mut *sink)).await;
                    Node::Sink(title, sink)
                });
            }
            Node::Source(title, mut source) => {
                let (monitor, index) = inputs.next().expect("each source has a monitor");
                let reader = Reader {
                    index,
                    run: Arc::clone(&run),
                    monitor: monitor.clone(),
                    flow: flows.next().expect("each source has a flow"),
                    outputs: feeds.clone(),
                    disposal: disposal(monitor),
                    slice_rows: 1,
                };
                tasks.spawn(async move {
                    if let Some(Err(error)) =
                        abort.run_until_cancelled(reader.read_all(&mut *source)).await
                    {
                        run.fail(error.at(&title));
                    }
                    Node::Source(title, source)
                });
            }
        }
    }
    // An output ends when all who could send to it have.
    drop((feeds, dlq));
    run.control.0.opened.store(true, Relaxed);
    let mut nodes = Vec::new();
    while let Some(ended) = tasks.join_next().await {
        match ended {
            Ok(node) => nodes.push(node),
            Err(panic) => run.fail(Error::fatal(format!("a connector or step crashed: {panic}"))),
        }
    }
    nodes
}

/// Closes the sinks, and then the sources, which may have rows to set aside if a sink failed.
async fn close(run: &RunState, mut nodes: Vec<Node>) {
    let unsettled = run.unsettled();
    if unsettled > 0 {
        run.fail(Error::fatal(format!(
            "stopped before {unsettled} rows were settled; they stay at their source"
        )));
    }
    run.inputs.iter().for_each(run_state::InputState::forget);
    // An abandoned run has little time, and its sources need that more.
    let abandoned = run.control.0.abort.is_cancelled();
    nodes.sort_by_key(|node| matches!(node, Node::Source(..)) != abandoned);
    for node in nodes {
        let ending = match (
            run.failed.is_cancelled() || !run.control.0.opened.load(Relaxed),
            run.control.0.stop.is_cancelled(),
        ) {
            (true, _) => Ending::Failed,
            (false, true) => Ending::Stopped,
            (false, false) => Ending::Finished,
        };
        let closed = match node {
            Node::Sink(title, sink) => sink.close(ending).await.map_err(|error| error.at(title)),
            Node::Source(title, source) => {
                source.close(ending).await.map_err(|error| error.at(title))
            }
        };
        if let Err(error) = closed {
            run.fail_also(error);
        }
    }
}
