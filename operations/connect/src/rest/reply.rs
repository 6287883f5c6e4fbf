//! The bodies of Connect's replies.

use axum::Json;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::VERSION;
use crate::worker::{Connector, Refusal, Target};

pub struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(problems) => Self::new(
                StatusCode::BAD_REQUEST,
                format!("Connector configuration is invalid:\n{problems}"),
            ),
            Refusal::Exists(name) => {
                Self::new(StatusCode::CONFLICT, format!("Connector {name} already exists"))
            }
            Refusal::Unknown(name) => {
                Self::new(StatusCode::NOT_FOUND, format!("Connector {name} not found"))
            }
            Refusal::Unsaved(error) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
            }
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = json!({"error_code": self.status.as_u16(), "message": self.message});
        let mut response = (self.status, Json(body)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

fn task_ids(connector: &Connector) -> std::ops::Range<usize> {
    0..if connector.dormant || connector.target == Target::Stopped {
        0
    } else {
        connector.tasks.len()
    }
}

fn task_id(connector: &Connector, task: usize) -> Value {
    json!({"connector": connector.config.name(), "task": task})
}

pub fn info(connector: &Connector) -> Value {
    let tasks: Vec<_> = task_ids(connector).map(|task| task_id(connector, task)).collect();
    json!({"name": connector.config.name(), "config": connector.config.masked(), "tasks": tasks, "type": "source"})
}

pub fn tasks(connector: &Connector) -> Value {
    let task = |task: usize| {
        let mut config = json!(connector.config.masked());
        config["rabbitmq.queue"] = connector.tasks[task].join(",").into();
        json!({"id": task_id(connector, task), "config": config})
    };
    task_ids(connector).map(task).collect()
}

pub fn status(connector: &Connector, worker_id: &str) -> Value {
    status_in(connector.state(), connector, worker_id)
}

/// The tasks are connections of one pipeline, and share its state.
pub fn status_in(
    (state, cause): (&str, Option<String>),
    connector: &Connector,
    worker_id: &str,
) -> Value {
    let mut own = json!({"state": state, "worker_id": worker_id, "version": VERSION});
    if let Some(cause) = cause {
        own["trace"] = cause.into();
    }
    let task = |id: usize| {
        let mut task = own.clone();
        task["id"] = id.into();
        task
    };
    let tasks: Vec<_> = task_ids(connector).map(task).collect();
    json!({"name": connector.config.name(), "connector": own, "tasks": tasks, "type": "source"})
}
