//! Runs a pipeline: opens its connectors, gives each a task, and closes them in a safe order.
//!
//! ```text
//! input ─ stage ─┬─ backlog ─ output ─┬─ ledger ─ the source's Ack
//!                └────── poison ──────┴─ the DLQ, itself an output
//! ```
//!
//! A stateful step stands between two stages, and has a ledger of its own.

mod backlog;
mod feed;
mod gather;
mod held;
mod in_flight;
mod input;
mod ledger;
mod order;
mod output;
mod oversize;
mod plan;
mod poison;
mod pool;
mod run_state;
mod schemas;
mod segment;
mod settle;
mod stage;
mod step;
#[cfg(test)]
mod tests;
mod watchdog;
mod window;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use input::Reader;
use output::Writer;
use plan::Plan;
use poison::{DeadLetterQueue, PoisonHandler};
use run_state::RunState;
use segment::Location;
use settle::Settler;
use stage::{Destination, Stage};
use step::StepRunner;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::connections::log_opening;
use crate::policy::Action;
use crate::state::StateFile;
use crate::tap::TapPoint;
use crate::{
    Check, Control, Ending, Error, Monitor, Pipeline, Result, Sink, SinkContext, Source,
    SourceConfig, SourceContext, StatefulTransform, StepContext, TapAt,
};

/// How long a stopping run may take to settle what it holds.
const GRACE: Duration = Duration::from_secs(25);
/// How far into a stop a slow sink may leave the rest of its rows at their source.
const LEAVE_AFTER: Duration = Duration::from_secs(8);
/// How long the connectors of an abandoned run may take to close.
const LAST_WORDS: Duration = Duration::from_secs(4);
const HELD_AFTER: Duration = Duration::from_secs(2);

/// The open parts of a pipeline, each with the title under which its errors appear.
#[derive(Default)]
struct Nodes {
    sinks: Vec<(String, Box<dyn Sink>)>,
    steps: Vec<(String, Box<dyn StatefulTransform>)>,
    sources: Vec<(String, Box<dyn Source>)>,
}

struct Monitors {
    /// One for each input, and then for each stateful step.
    ledgers: Vec<Monitor>,
    /// One for each output, then the DLQ's.
    sinks: Vec<Monitor>,
}

pub async fn run(pipeline: &Pipeline, control: &Control) -> Result<()> {
    control.0.span.lock().expect("no holder panics").0 = Some(Instant::now());
    check(pipeline)?;
    let plan = Plan::new(pipeline, &control.0.taps)?;
    let monitors = Monitors::new(pipeline, &plan, control);
    let run = Arc::new(RunState::new(pipeline, control, &monitors.ledgers));
    let work = async {
        let (mut nodes, mut state) = (Nodes::default(), None);
        let opening = open(&run, &plan, &monitors, &mut state, &mut nodes);
        match control.0.abort.run_until_cancelled(opening).await {
            Some(Ok(true)) => nodes = drive(&run, plan, &monitors, nodes).await,
            Some(Ok(false)) => {}
            Some(Err(error)) => run.fail(error),
            None => run.fail(Error::fatal("stopped while connecting")),
        }
        close(&run, nodes).await;
    };
    tokio::select! {
        () = work => {}
        never = log_failure_if_held(&run) => match never {},
        never = let_slow_sinks_leave(&run) => match never {},
        () = abandon_when_overdue(control) => run.fail_also(Error::fatal("a connector did not close in time; some rows may be delivered again")),
    }
    control.0.opened.store(false, Relaxed);
    monitors.ledgers.iter().chain(&monitors.sinks).for_each(Monitor::retire);
    control.0.span.lock().expect("no holder panics").1 = Some(Instant::now());
    run.failure().map_or(Ok(()), Err)
}

async fn let_slow_sinks_leave(run: &RunState) -> Infallible {
    run.control.0.stop.cancelled().await;
    tokio::time::sleep(LEAVE_AFTER).await;
    if !run.has_only_copy.load(Relaxed) {
        run.may_leave.cancel();
    }
    std::future::pending().await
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
    if pipeline.inputs.len() > 30_000 {
        return Err(Error::config("a pipeline may have 30,000 inputs at most"));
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
    fn new(pipeline: &Pipeline, plan: &Plan<'_>, control: &Control) -> Self {
        let monitor = |connector: &str, node: &str| Monitor::new(&pipeline.name, connector, node);
        let inputs = pipeline.inputs.iter().map(|input| monitor(&input.connector, &input.name));
        let ledgers: Vec<_> =
            inputs.chain(plan.stateful.iter().map(|step| step.monitor.clone())).collect();
        let outputs =
            pipeline.outputs.iter().map(|output| monitor(&output.connector, &output.name));
        let sinks: Vec<_> =
            outputs.chain(pipeline.dlq.iter().map(|dlq| monitor(&dlq.connector, "dlq"))).collect();
        let (inputs, steps) = ledgers.split_at(pipeline.inputs.len());
        let downstream = [steps, &sinks[..pipeline.outputs.len()]].concat();
        inputs.iter().for_each(|input| input.set_downstream(downstream.clone()));
        *control.0.monitors.lock().expect("no holder panics") = [&ledgers[..], &sinks].concat();
        Self { ledgers, sinks }
    }
}

/// Opens the sinks and steps, and only then the sources: a consumer that starts in vain spends
/// deliveries. Returns whether all are open; they are not if the run was stopped meanwhile.
async fn open(
    run: &Arc<RunState>,
    plan: &Plan<'_>,
    monitors: &Monitors,
    state: &mut Option<Arc<StateFile>>,
    nodes: &mut Nodes,
) -> Result<bool> {
    let (pipeline, stop) = (&run.pipeline, &run.control.0.stop);
    let (limits, retry) = (run.limits, run.resilience.retry);
    *state = pipeline.state.as_ref().map(|at| StateFile::open(at, &pipeline.name)).transpose()?;
    let state_of = |role: &str, monitor: &Monitor| {
        state.as_ref().map(|file| file.node(format!("{role}:{}", monitor.name())))
    };
    let mut held_rows = 0;
    for ((title, config, upstream), monitor) in pipeline.sinks().into_iter().zip(&monitors.sinks) {
        held_rows = held_rows.max(config.holds(&upstream));
        let state = state_of(if upstream.is_dlq { "dlq" } else { "sink" }, monitor);
        let (monitor, may_leave) = (monitor.clone(), run.may_leave.clone());
        let context = SinkContext { upstream, limits, retry, state, monitor, may_leave };
        let opening = watchdog::open(run, &title, &**config, context);
        let file = config.file().map(|(_, path)| path).filter(|path| *path != "-");
        let writes = || ("writing", Vec::from_iter(file.map(str::to_owned)));
        let Some(sink) = log_opening(&title, opening, writes).await else { return Ok(false) };
        nodes.sinks.push((title.clone(), sink.map_err(|error| error.at(title))?));
    }
    for step in &plan.stateful {
        held_rows += step.config.holds();
        let (title, monitor) = (step.monitor.name(), step.monitor.clone());
        let state = state.as_ref().map(|file| file.beside(title));
        let opening = step.config.open(StepContext { limits, retry, state, monitor });
        let opening = log_opening(title, stop.run_until_cancelled(opening), Default::default);
        let Some(step) = opening.await else { return Ok(false) };
        nodes.steps.push((title.to_owned(), step.map_err(|error| error.at(title))?));
    }
    for (input, monitor) in pipeline.inputs.iter().zip(&monitors.ledgers) {
        let context = SourceContext {
            stop: run.stop_reading.clone(),
            exit: run.control.0.exit.clone(),
            limit: pipeline.limit,
            limits: run.source_limits(),
            retry,
            state: state_of("source", monitor),
            held_rows,
            needs_ids: pipeline.outputs.iter().any(|output| output.sink.needs_ids()),
            monitor: monitor.clone(),
        };
        let opening = stop.run_until_cancelled(input.source.open(context));
        let reads = || ("reading", names_read(&*input.source, monitor));
        let Some(source) = log_opening(&input.title(), opening, reads).await else {
            return Ok(false);
        };
        nodes.sources.push((input.title(), source.map_err(|error| error.at(input.title()))?));
        if monitor.queue_names().is_empty() {
            monitor.queue("");
        }
    }
    Ok(true)
}

/// The queues of an open source, or else its URIs. A replay's are those of the source that it imitates.
fn names_read(source: &dyn SourceConfig, monitor: &Monitor) -> Vec<String> {
    let (queues, facts) = (monitor.queue_names(), source.facts());
    if queues.is_empty() && !facts.late { facts.reads } else { queues }
}

/// Gives each node a task, moves rows until all have ended, and hands the nodes back.
async fn drive(run: &Arc<RunState>, plan: Plan<'_>, monitors: &Monitors, nodes: Nodes) -> Nodes {
    let (pipeline, abort) = (&run.pipeline, &run.control.0.abort);
    let tap = |at: fn(String) -> TapAt, monitor: &Monitor| {
        run.control.0.taps.point(at(monitor.name().to_owned()))
    };
    let (mut feeds, inboxes): (Vec<_>, Vec<_>) =
        monitors.sinks.iter().map(|monitor| feed::channel(tap(TapAt::Sink, monitor))).unzip();
    let dlq = pipeline.dlq.as_ref().and_then(|dlq| {
        let (feed, max_failures) = (feeds.pop()?, dlq.max_failures_total);
        Some(DeadLetterQueue { feed, max_failures, failures: Arc::default() })
    });
    let action = run.resilience.poison.map_or(Action::Dlq, |poison| poison.action);
    let poison = |monitor: &Monitor| PoisonHandler::new(run, action, dlq.clone(), monitor);
    let outputs = feeds.into_iter().zip(&nodes.sinks).zip(&pipeline.outputs);
    let mut destinations = Vec::from_iter(outputs.map(|((feed, (_, sink)), output)| Destination {
        feed,
        decodes_bodies: sink.pace().decodes_bodies,
        needs_ids: output.sink.needs_ids(),
        takes_whole_batches: sink.pace().group_rows == 0,
    }));
    let step_inboxes = Vec::from_iter(nodes.steps.iter().map(|_| {
        let (feed, inbox) = feed::channel(TapPoint::default());
        destinations.push(Destination {
            feed,
            decodes_bodies: true,
            needs_ids: false,
            takes_whole_batches: false,
        });
        inbox
    }));
    let origins = pipeline.inputs.iter().map(|_| Location::Source);
    let origins = origins.chain(plan.stateful.iter().map(|step| step.location));
    let mut stages = (plan.segments.into_iter().zip(origins).zip(&monitors.ledgers).zip(0..)).map(
        |(((segment, origin), monitor), ledger)| {
            (Stage::new(run, segment, origin, &destinations, poison(monitor)), monitor, ledger)
        },
    );

    let mut tasks = JoinSet::new();
    for ((title, mut source), input) in nodes.sources.into_iter().zip(&pipeline.inputs) {
        let (stage, monitor, index) = stages.next().expect("each input has a stage");
        let (run, monitor, facts) = (Arc::clone(run), monitor.clone(), input.source.facts());
        let reader =
            Reader { index, run, tap: tap(TapAt::Source, &monitor), monitor, facts, stage };
        let abort = abort.clone();
        tasks.spawn(async move {
            abort.run_until_cancelled(reader.read_all(&mut *source)).await;
            Nodes { sources: vec![(title, source)], ..Nodes::default() }
        });
    }
    let steps = nodes.steps.into_iter().zip(step_inboxes).zip(&plan.stateful).zip(stages);
    for ((((title, mut step), inbox), planned), (stage, monitor, ledger)) in steps {
        let (kind, counters) = (planned.kind.to_owned(), monitor.step_counters());
        let runner = StepRunner {
            ledger,
            kind,
            run: Arc::clone(run),
            counters,
            tap: tap(TapAt::Step, monitor),
        };
        let abort = abort.clone();
        tasks.spawn(async move {
            let running = abort.run_until_cancelled(runner.run_all(&mut *step, inbox, stage));
            if let Some(Err(error)) = running.await {
                runner.run.fail(error.at(&title));
            }
            Nodes { steps: vec![(title, step)], ..Nodes::default() }
        });
    }
    let sinks = nodes.sinks.into_iter().zip(inboxes).zip(&monitors.sinks).enumerate();
    for (index, (((title, mut sink), inbox), monitor)) in sinks {
        let poison = (index < pipeline.outputs.len()).then(|| poison(monitor));
        let settler = Settler::new(run, title.clone(), poison, monitor);
        let (writer, abort) =
            (Writer::new(run, inbox, sink.pace(), settler, monitor), abort.clone());
        tasks.spawn(async move {
            abort.run_until_cancelled(writer.write_all(&mut *sink)).await;
            Nodes { sinks: vec![(title, sink)], ..Nodes::default() }
        });
    }
    // A sink or step ends when all who could send to it have.
    drop((destinations, dlq));
    run.control.0.opened.store(true, Relaxed);
    let mut nodes = Nodes::default();
    while let Some(ended) = tasks.join_next().await {
        match ended {
            Ok(Nodes { sinks, steps, sources }) => {
                nodes.sinks.extend(sinks);
                nodes.steps.extend(steps);
                nodes.sources.extend(sources);
            }
            Err(panic) => run.fail(Error::fatal(format!("a connector or step crashed: {panic}"))),
        }
    }
    nodes
}

/// Closes the sinks and steps, and then the sources, which may have rows to set aside if a sink failed.
async fn close(run: &RunState, Nodes { sinks, steps, mut sources }: Nodes) {
    if let unsettled @ 1.. = run.forget() {
        run.fail(Error::fatal(format!(
            "stopped before {unsettled} rows were settled; they stay at their source"
        )));
    }
    let ending = || match &run.control.0 {
        control if run.failure().is_some() || !control.opened.load(Relaxed) => Ending::Failed,
        control if control.stop.is_cancelled() => Ending::Stopped,
        _ => Ending::Finished,
    };
    let report = |title: String, closed: Result<()>| {
        closed.unwrap_or_else(|error| run.fail_also(error.at(title)))
    };
    // An abandoned run has little time, and its sources need that more.
    let first = if run.control.0.abort.is_cancelled() { sources.len() } else { 0 };
    let last = sources.split_off(first);
    for (title, source) in sources {
        report(title, source.close(ending()).await);
    }
    for (title, sink) in sinks {
        report(title, sink.close(ending()).await);
    }
    for (title, step) in steps {
        report(title, step.close().await);
    }
    for (title, source) in last {
        report(title, source.close(ending()).await);
    }
}
