//! RabbitMQ's management API, for what AMQP cannot list: queues, exchanges, bindings and policies.

use faucet_common_http::{Client, Method, StatusCode, encode};
use faucet_common_net::{Server, Tls};
use faucet_core::json::Json;
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result, Secret};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

const PAGE_SIZE: usize = 100;
/// The bindings of a vhost come in one answer.
const MOST_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Deserialize)]
pub struct ListedQueue {
    pub name: String,
    #[serde(rename = "type", default)]
    pub kind: Option<String>,
    pub durable: bool,
    pub auto_delete: bool,
    #[serde(default)]
    pub exclusive: bool,
    #[serde(default, deserialize_with = "table")]
    pub arguments: Table,
    #[serde(default)]
    pub policy: Option<String>,
    #[serde(default, deserialize_with = "table")]
    pub effective_policy_definition: Table,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Exchange {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub auto_delete: bool,
    pub internal: bool,
    #[serde(default, deserialize_with = "table")]
    pub arguments: Table,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    /// `queue` or `exchange`.
    pub destination_type: String,
    pub routing_key: String,
    #[serde(default, deserialize_with = "table")]
    pub arguments: Table,
}

/// The broker writes an empty table as `[]`, too.
fn table<'de, D: Deserializer<'de>>(from: D) -> Result<Table, D::Error> {
    let text = Box::<RawValue>::deserialize(from)?;
    match Json::parse(text.get().as_bytes()).map(Header::from_json) {
        Ok(Header::Table(table)) => Ok(table),
        _ => Ok(Table::default()),
    }
}

pub struct Management {
    client: Client,
    vhost: String,
}

impl Management {
    /// Unless the URL has a login, it uses that of `broker`.
    pub fn new(url: &Secret, broker: &Server) -> Result<Self> {
        let url = url.expose().trim_end_matches('/');
        let client = Client::new(url.strip_suffix("/api").unwrap_or(url), &Tls::default());
        let client =
            client.map_err(|problem| Error::config(format!("--management-url: {problem}")))?;
        let client = match (client.login().is_some(), &broker.user) {
            (true, _) => client,
            (false, Some((name, password))) => client.with_basic(name, password.expose()),
            (false, None) => client.with_basic("guest", "guest"),
        };
        Ok(Self { client, vhost: encode(&broker.vhost).to_string() })
    }

    pub async fn queues(&self) -> Result<Vec<ListedQueue>> {
        self.pages(
            "queues",
            "name,type,durable,auto_delete,exclusive,arguments,policy,effective_policy_definition",
        )
        .await
    }

    pub async fn exchanges(&self) -> Result<Vec<Exchange>> {
        self.pages("exchanges", "name,type,auto_delete,internal,arguments").await
    }

    pub async fn bindings(&self) -> Result<Vec<Binding>> {
        self.get(&format!("/api/bindings/{}", self.vhost)).await
    }

    /// What the policies that apply to a queue say.
    pub async fn policy(&self, queue: &str) -> Result<Table> {
        let path = format!("/api/queues/{}/{}?disable_stats=true", self.vhost, encode(queue));
        self.get(&path).await.map(|queue: ListedQueue| queue.effective_policy_definition)
    }

    async fn pages<T: DeserializeOwned>(&self, what: &str, columns: &str) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Page<T> {
            items: Vec<T>,
            page_count: usize,
        }
        let (mut all, mut number, vhost) = (Vec::new(), 0, &self.vhost);
        loop {
            number += 1;
            let query = format!(
                "page={number}&page_size={PAGE_SIZE}&sort=name&disable_stats=true&columns={columns}"
            );
            let page: Page<T> = self.get(&format!("/api/{what}/{vhost}?{query}")).await?;
            all.extend(page.items);
            if number >= page.page_count {
                return Ok(all);
            }
        }
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let client = &self.client;
        let answer = client.send(client.request(Method::GET, path)?, MOST_BYTES).await;
        let answer = answer.map_err(|error| error.at("the management API"))?;
        let cure = match answer.status() {
            StatusCode::OK => match serde_json::from_slice(answer.body()) {
                Ok(value) => return Ok(value),
                Err(_) => "but not as RabbitMQ does; check --management-url",
            },
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "so check the login; the user needs the tag management, and access to the vhost"
            }
            _ => {
                "so check that --management-url is the plugin's own address, on the broker of --url"
            }
        };
        Err(Error::fatal(format!(
            "the management API at {client} answered {}, {cure}",
            answer.status()
        )))
    }
}
