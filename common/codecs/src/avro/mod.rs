//! Avro bodies: a bare datum of one schema, or one in Confluent's framing of a registry's.

mod datum;
mod decode;

use std::collections::HashMap;
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use datum::Datum;
use faucet_common_net::Tls;
use faucet_core::codec::{AvroSchema, Codec, undecodable};
use faucet_core::json::Json;
use faucet_core::{Error, Result, RowError, async_trait};

use crate::{Registry, scalar};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Bodies that are not Avro at all can name any number of ids.
const MOST_UNUSABLE: usize = 1024;

pub fn load(config: &AvroSchema) -> Result<Box<dyn Codec>, String> {
    let own = config.schema_file.as_deref().map(|file| {
        let text = String::from_utf8_lossy(&scalar::read_file(file)?).into_owned();
        let datum = Datum::parse(&text).map_err(|why| format!("{} {why}", file.display()))?;
        Ok::<_, String>((text, datum))
    });
    let own = own.transpose()?;
    let Some(url) = &config.schema_registry_url else {
        if config.subject.is_some() || config.ca_cert_path.is_some() {
            return Err("subject and ca_cert_path need schema_registry_url".into());
        }
        return Ok(Box::new(own.ok_or("avro needs schema_file or schema_registry_url")?.1));
    };
    let tls = Tls { ca_cert_path: config.ca_cert_path.clone(), ..Tls::default() };
    let registry = Registry::new(url, None, &tls);
    let registry = registry.map_err(|why| format!("schema_registry_url: {why}"))?;
    if tls.ca_cert_path.is_some() && !registry.uses_tls() {
        return Err("ca_cert_path needs an https registry".into());
    }
    let (by_id, written) = Default::default();
    let (own, subject) = (own.map(|(text, _)| text), config.subject.clone());
    Ok(Box::new(Framed { registry, own, subject, by_id, written }))
}

struct Framed {
    registry: Registry,
    /// The text of the schema that a sink registers.
    own: Option<String>,
    subject: Option<String>,
    /// Each schema, or why it cannot be used.
    by_id: RwLock<HashMap<u32, Result<Datum, String>>>,
    /// The id that a sink with one subject writes.
    written: Mutex<Option<u32>>,
}

impl Framed {
    fn with_schema<T>(&self, id: u32, work: impl FnOnce(&Datum) -> T) -> Result<T, String> {
        match self.by_id.read().expect("no holder panics").get(&id) {
            Some(Ok(datum)) => Ok(work(datum)),
            Some(Err(problem)) => Err(format!("schema {id} {problem}")),
            None => Err(format!("schema {id} has not been fetched from the registry")),
        }
    }

    fn remember(&self, id: u32, text: Option<&str>) {
        let mut by_id = self.by_id.write().expect("no holder panics");
        if by_id.len() > MOST_UNUSABLE {
            by_id.retain(|_, schema| schema.is_ok());
        }
        let parse = || Datum::parse(text.ok_or("is not in the registry")?);
        if !by_id.get(&id).is_some_and(Result::is_ok) {
            by_id.insert(id, parse());
        }
    }
}

#[async_trait]
impl Codec for Framed {
    fn decode(&self, body: &[u8], max_bytes: usize) -> Result<Vec<u8>, RowError> {
        let id = self.schema_id(body).ok_or_else(|| {
            undecodable("the body does not start with a zero and a schema's id, as a registry's do")
        })?;
        self.with_schema(id, |datum| datum.decode(&body[5..], max_bytes)).map_err(undecodable)?
    }

    fn encode(&self, value: Json<'_>, schema_id: Option<u32>) -> Result<Vec<u8>, String> {
        let id = schema_id.or_else(|| *self.written.lock().expect("no holder panics"));
        let id = id.ok_or("it names no schema of the registry")?;
        let datum = self.with_schema(id, |datum| datum.encode(value, None))??;
        Ok([&[0], &id.to_be_bytes()[..], &datum].concat())
    }

    fn schema_id(&self, body: &[u8]) -> Option<u32> {
        let [0, a, b, c, d, ..] = *body else { return None };
        Some(u32::from_be_bytes([a, b, c, d]))
    }

    async fn fetch(&self, id: u32) -> Result<()> {
        if !self.by_id.read().expect("no holder panics").contains_key(&id) {
            self.remember(id, self.registry.schema(id, TIMEOUT).await?.as_deref());
        }
        Ok(())
    }

    async fn prepare_writing(&self, subject: Option<&str>) -> Result<Option<u32>> {
        let subject = self.subject.as_deref().or(subject);
        let subject = subject.ok_or_else(|| Error::config("avro needs a subject"))?;
        let (id, text) = match &self.own {
            Some(own) => (self.registry.register(subject, own, TIMEOUT).await?, own.clone()),
            None => self.registry.latest(subject, TIMEOUT).await?,
        };
        self.remember(id, Some(&text));
        self.with_schema(id, |_| ()).map_err(Error::fatal)?;
        *self.written.lock().expect("no holder panics") = Some(id);
        Ok(Some(id))
    }

    async fn reach(&self) -> Option<Result<String>> {
        Some(self.registry.reach(TIMEOUT).await)
    }
}
