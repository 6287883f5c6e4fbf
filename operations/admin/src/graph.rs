//! A pipeline as nodes and edges, and the counters that say what has passed along each edge.

use faucet_config::Loaded;
use faucet_core::{Pipeline, Step, TapAt};
use faucet_supervisor::recorder::Values;
use serde::Serialize;
use serde_json::Value;

const READ: &str = "faucet_source_records_total";
const STEP_IN: &str = "faucet_transform_records_in_total";
const STEP_OUT: &str = "faucet_transform_records_out_total";
const WRITTEN: &str = "faucet_sink_records_total";
const DEAD: &str = "faucet_sink_dlq_records_total";

/// The keys that say where a connector reads or writes. None holds a secret.
const PLACES: [&str; 10] = [
    "queue",
    "queues",
    "stream",
    "super_stream",
    "topic",
    "topics",
    "table_name",
    "exchange",
    "routing_key",
    "path",
];

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Source,
    Step,
    /// Where several inputs meet and part for several outputs, with no step between.
    Junction,
    Sink,
    Dlq,
}

#[derive(Clone, Serialize)]
pub struct Node {
    /// Its name, and for an input that shares that with an output, `inputs.NAME`.
    pub id: String,
    /// Its label in the metrics.
    #[serde(skip)]
    pub name: String,
    pub role: Role,
    #[serde(rename = "type")]
    pub kind: String,
    pub place: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Edge {
    /// Indexes of nodes. Dead letters come from anywhere.
    pub from: Option<usize>,
    pub to: usize,
    pub when: Option<String>,
    #[serde(skip)]
    counters: Vec<(&'static str, String)>,
}

impl Node {
    pub fn tap(&self) -> Option<TapAt> {
        let at = match self.role {
            Role::Source => TapAt::Source,
            Role::Step => TapAt::Step,
            Role::Sink | Role::Dlq => TapAt::Sink,
            Role::Junction => return None,
        };
        Some(at(self.name.clone()))
    }
}

impl Edge {
    pub fn count(&self, values: &Values) -> u64 {
        self.counters.iter().map(|(metric, node)| values.count(metric, node)).sum()
    }
}

impl Graph {
    pub fn of(Loaded { pipeline, conditions, .. }: &Loaded) -> Self {
        let (mut graph, mut ends) = (Self::default(), Vec::new());
        for input in &pipeline.inputs {
            let place = place(pipeline, &input.source);
            let source = graph.add(Role::Source, &input.name, &input.connector, place);
            if pipeline.outputs.iter().any(|output| output.name == input.name) {
                graph.nodes[source].id = format!("inputs.{}", input.name);
            }
            let owner = format!("{}.", input.name);
            ends.extend(graph.chain(vec![source], &owner, &input.steps, &mut None));
        }
        let mut ends = graph.chain(ends, "", &pipeline.steps, &mut None);
        if ends.len() > 1 && (pipeline.outputs.len() > 1 || !conditions.is_empty()) {
            let junction = graph.add(Role::Junction, "", "", None);
            graph.join(&ends, junction, None);
            ends = vec![junction];
        }
        for output in &pipeline.outputs {
            let (owner, mut when) =
                (format!("{}.", output.name), conditions.get(&output.name).cloned());
            let branch = graph.chain(ends.clone(), &owner, &output.steps, &mut when);
            let place = place(pipeline, &output.sink);
            let sink = graph.add(Role::Sink, &output.name, &output.connector, place);
            graph.join(&branch, sink, when);
        }
        if let Some(dlq) = &pipeline.dlq {
            let to = graph.add(Role::Dlq, "dlq", &dlq.connector, place(pipeline, &dlq.sink));
            let counters = vec![(WRITTEN, "dlq".to_owned())];
            graph.edges.push(Edge { from: None, to, when: None, counters });
        }
        graph
    }

    fn add(&mut self, role: Role, name: &str, kind: &str, place: Option<String>) -> usize {
        let (id, name, kind) = (name.to_owned(), name.to_owned(), kind.to_owned());
        self.nodes.push(Node { id, name, role, kind, place });
        self.nodes.len() - 1
    }

    /// Adds the steps after `ends`, and gives the new ends. The first edge takes the condition.
    fn chain(
        &mut self,
        ends: Vec<usize>,
        owner: &str,
        steps: &[Step],
        when: &mut Option<String>,
    ) -> Vec<usize> {
        steps.iter().enumerate().fold(ends, |ends, (index, step)| {
            let node =
                self.add(Role::Step, &format!("{owner}transforms[{index}]"), &step.kind, None);
            self.join(&ends, node, when.take());
            vec![node]
        })
    }

    /// A node's only edge carries what that node took. Each of several carries what its start gave.
    fn join(&mut self, ends: &[usize], to: usize, when: Option<String>) {
        for &from in ends {
            let node = &self.nodes[if ends.len() == 1 { to } else { from }];
            let metrics: &[_] = match (node.role, ends.len()) {
                (Role::Source, _) => &[READ],
                (Role::Step, 1) => &[STEP_IN],
                (Role::Step, _) => &[STEP_OUT],
                _ => &[WRITTEN, DEAD],
            };
            let counters = metrics.iter().map(|metric| (*metric, node.name.clone())).collect();
            self.edges.push(Edge { from: Some(from), to, when: when.clone(), counters });
        }
    }
}

fn place<T: ?Sized>(pipeline: &Pipeline, config: &std::sync::Arc<T>) -> Option<String> {
    let settings = &pipeline.written.of(config)?.masked;
    let text = |value: &Value| match value {
        Value::Array(names) => {
            Some(Vec::from_iter(names.iter().filter_map(Value::as_str)).join(", "))
        }
        _ => value.as_str().map(str::to_owned),
    };
    PLACES.iter().filter_map(|key| text(settings.get(key)?)).find(|text| !text.is_empty())
}
