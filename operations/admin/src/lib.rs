//! The JSON API under `/api`, and the console that is made of it.

mod assets;
mod graph;
mod guard;
mod history;
mod letters;
mod pipelines;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
mod queues;
mod reply;
mod shown;
mod taps;
mod tasks;

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get, post};
use faucet_core::Secret;
use faucet_supervisor::{Definition, Job, Supervisor};
use reply::{Refusal, Reply};

/// Who may do what.
pub struct Access {
    /// With none, nothing shows a record or changes anything.
    pub token: Option<Secret>,
    /// The names by which the process may be called, besides `localhost` and addresses. `*` is any.
    pub hosts: Vec<String>,
}

pub struct Admin {
    supervisor: Arc<Supervisor>,
    access: Access,
    history: history::History,
    taps: taps::Sessions,
    tasks: tasks::Tasks,
}

type Shared = axum::extract::State<Arc<Admin>>;

impl Admin {
    /// From now on it notes each pipeline's counts every second.
    pub fn start(supervisor: Arc<Supervisor>, access: Access) -> Arc<Self> {
        let (history, taps, tasks) = Default::default();
        let admin = Arc::new(Self { supervisor, access, history, taps, tasks });
        let own = Arc::clone(&admin);
        tokio::spawn(async move {
            loop {
                own.history.note(&own.supervisor.jobs());
                own.taps.close_abandoned();
                tokio::time::sleep(history::INTERVAL).await;
            }
        });
        admin
    }

    /// The whole API, and the console.
    pub fn routes(self: &Arc<Self>) -> Router {
        let changes = Router::new()
            .route("/api/pipelines/{name}/pause", post(pipelines::pause))
            .route("/api/pipelines/{name}/resume", post(pipelines::resume))
            .route("/api/pipelines/{name}/dead-letters/inspect", post(letters::inspect))
            .route("/api/pipelines/{name}/dead-letters/replay", post(letters::replay))
            .route("/api/tasks/{id}", get(tasks::read).delete(tasks::stop));
        #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
        let changes = changes
            .route("/api/pipelines/{name}/queue/inspect", post(queues::inspect))
            .route("/api/pipelines/{name}/queue/search", post(queues::search))
            .route("/api/pipelines/{name}/queue/move", post(queues::transfer));
        self.guarded(watching().merge(changes).merge(assets::routes()))
    }

    /// Only the calls that change nothing, for a process whose pipelines another API manages.
    pub fn watching_routes(self: &Arc<Self>) -> Router {
        self.guarded(watching())
    }

    fn guarded(self: &Arc<Self>, routes: Router<Arc<Self>>) -> Router {
        let unknown = async || Refusal::new(StatusCode::NOT_FOUND, "this process has no such call");
        (routes.route("/api/{*rest}", any(unknown)))
            .route_layer(from_fn_with_state(Arc::clone(self), guard::admit))
            .with_state(Arc::clone(self))
    }

    fn job(&self, name: &str) -> Reply<Arc<Job>> {
        self.supervisor.job(name).ok_or_else(|| {
            let message = format!("there is no pipeline {name:?}; `faucet status` lists them");
            Refusal::new(StatusCode::NOT_FOUND, message)
        })
    }

    fn definition(&self, name: &str) -> Reply<Arc<Definition>> {
        let problem = || Refusal::new(StatusCode::CONFLICT, "its settings are not valid");
        self.job(name)?.definition().ok_or_else(problem)
    }
}

fn watching() -> Router<Arc<Admin>> {
    Router::new()
        .route("/api", get(pipelines::process))
        .route("/api/pipelines", get(pipelines::list))
        .route("/api/pipelines/{name}", get(pipelines::one))
        .route("/api/pipelines/{name}/taps", post(taps::open))
        .route("/api/taps/{id}", get(taps::read).delete(taps::close))
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder panics")
}
