//! Kafka Connect's REST calls, with its status codes and bodies.

mod guard;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{HOST, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use faucet_core::Secret;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reply::Failure;
use serde_json::{Map, Value, json};

use crate::worker::{Connector, Refusal, Target};
use crate::{CLASS, Settings, Worker};

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
struct Api {
    worker: Arc<Worker>,
    worker_id: Arc<str>,
    token: Option<Secret>,
}

type Reply<T = Json<Value>> = Result<T, Failure>;
type Parameters = Query<Vec<(String, String)>>;

/// The API and the `others`, all behind one guard. `worker_id` is the address shown in a status.
pub fn routes(
    worker: Arc<Worker>,
    worker_id: &str,
    token: Option<Secret>,
    others: Router,
) -> Router {
    let api = Api { worker, worker_id: worker_id.into(), token };
    let target = |target| put(move |api, name| set_target(api, name, target));
    let calls = [
        ("/health", get(Json(json!({"status": "healthy", "message": "Worker is ready."})))),
        ("/connector-plugins", get(plugins)),
        ("/connectors", get(list).post(create)),
        ("/connectors/{name}", get(info).delete(delete)),
        ("/connectors/{name}/config", get(config).put(update)),
        ("/connectors/{name}/status", get(status)),
        ("/connectors/{name}/pause", target(Target::Paused)),
        ("/connectors/{name}/resume", target(Target::Running)),
        ("/connectors/{name}/stop", target(Target::Stopped)),
        ("/connectors/{name}/restart", post(restart)),
        ("/connectors/{name}/tasks", get(tasks)),
        ("/connectors/{name}/tasks/{task}/status", get(task_status)),
        ("/connectors/{name}/tasks/{task}/restart", post(restart_task)),
    ];
    // The worker itself never connects to Kafka, so it does not know the cluster's id.
    let about = json!({"version": VERSION, "commit": "faucet", "kafka_cluster_id": null});
    let mut router = Router::new().route("/", get(Json(about)));
    for (path, call) in calls {
        router = router.route(&format!("{path}/"), call.clone()).route(path, call);
    }
    router
        .with_state(api.clone())
        .merge(others)
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "HTTP 404 Not Found"))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "HTTP 405 Method Not Allowed")
        })
        .layer(from_fn_with_state(api, guarded))
}

async fn guarded(State(api): State<Api>, request: Request, next: Next) -> Reply<Response> {
    let (head, body) = request.into_parts();
    let has_body = !axum::body::HttpBody::is_end_stream(&body);
    guard::admit(api.token.as_ref(), &head.method, &head.headers, has_body)?;
    let body = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES))
        .await
        .map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?
        .map_err(|_| {
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 1 MiB, or was cut short")
        })?;
    // A caller that hangs up must not stop a change between the store and the run.
    let served = tokio::spawn(next.run(Request::from_parts(head, Body::from(body)))).await;
    served.map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the request crashed"))
}

async fn plugins() -> Json<Value> {
    Json(json!([{"class": CLASS, "type": "source", "version": VERSION}]))
}

async fn list(State(api): State<Api>, Query(parameters): Parameters) -> Json<Value> {
    let connectors = api.worker.all().await;
    if !parameters.iter().any(|(key, _)| key == "expand") {
        return Json(connectors.iter().map(|connector| connector.config.name()).collect());
    }
    let mut expanded = Map::new();
    for connector in &connectors {
        let parts = parameters.iter().filter_map(|(key, part)| match (&**key, &**part) {
            ("expand", "status") => Some((part, reply::status(connector, &api.worker_id))),
            ("expand", "info") => Some((part, reply::info(connector))),
            _ => None,
        });
        expanded.insert(connector.config.name().to_owned(), parts.collect());
    }
    Json(expanded.into())
}

async fn create(State(api): State<Api>, headers: HeaderMap, body: Bytes) -> Reply<Response> {
    let (settings, target) = Settings::from_json(&body).map_err(Refusal::Invalid)?;
    Ok(saved(&api, &headers, api.worker.put(settings, target, false).await?))
}

async fn update(
    State(api): State<Api>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Response> {
    let (mut settings, target) = Settings::from_json(&body).map_err(Refusal::Invalid)?;
    settings.set_name(&name).map_err(Refusal::Invalid)?;
    Ok(saved(&api, &headers, api.worker.put(settings, target, true).await?))
}

fn saved(api: &Api, headers: &HeaderMap, (connector, is_new): (Connector, bool)) -> Response {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let mut info = Json(reply::info(&connector));
    if !is_new {
        return info.into_response();
    }
    // Connect answers before it has made the tasks.
    info["tasks"] = json!([]);
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or(&api.worker_id);
    let name = utf8_percent_encode(connector.config.name(), ESCAPED);
    (StatusCode::CREATED, [(LOCATION, format!("http://{host}/connectors/{name}"))], info)
        .into_response()
}

async fn info(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    Ok(Json(reply::info(&api.worker.get(&name).await?)))
}

async fn config(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    Ok(Json(json!(api.worker.get(&name).await?.config.masked())))
}

async fn status(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    Ok(Json(reply::status(&api.worker.get(&name).await?, &api.worker_id)))
}

async fn tasks(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    Ok(Json(reply::tasks(&api.worker.get(&name).await?)))
}

async fn task_status(State(api): State<Api>, Path((name, task)): Path<(String, String)>) -> Reply {
    let status = reply::status(&api.worker.get(&name).await?, &api.worker_id);
    let found = task.parse::<usize>().ok().and_then(|task| status["tasks"].get(task));
    found
        .cloned()
        .map(Json)
        .ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, format!("Task {name}-{task} not found")))
}

async fn restart_task(
    State(api): State<Api>,
    Path((name, task)): Path<(String, String)>,
) -> Reply<StatusCode> {
    let _exists = task_status(State(api.clone()), Path((name.clone(), task))).await?;
    api.worker.restart(&name, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn restart(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(parameters): Parameters,
) -> Reply<Response> {
    let is_set = |flag: &str| {
        parameters.iter().any(|(key, value)| key == flag && value.eq_ignore_ascii_case("true"))
    };
    let (connector, restarts) = api.worker.restart(&name, is_set("onlyFailed")).await?;
    let state = if restarts { ("RESTARTING", None) } else { connector.state() };
    Ok(match is_set("onlyFailed") || is_set("includeTasks") {
        true => (StatusCode::ACCEPTED, Json(reply::status_in(state, &connector, &api.worker_id)))
            .into_response(),
        false => StatusCode::NO_CONTENT.into_response(),
    })
}

async fn set_target(
    State(api): State<Api>,
    Path(name): Path<String>,
    target: Target,
) -> Reply<StatusCode> {
    api.worker.set_target(&name, target).await?;
    Ok(if target == Target::Stopped { StatusCode::NO_CONTENT } else { StatusCode::ACCEPTED })
}

async fn delete(State(api): State<Api>, Path(name): Path<String>) -> Reply<StatusCode> {
    api.worker.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
