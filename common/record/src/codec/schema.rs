//! The formats that need a schema. A record points to its schema by a number, which is good for
//! the life of the process.

use std::fmt;
use std::path::PathBuf;
use std::sync::{OnceLock, RwLock};
use std::time::SystemTime;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::Json;
use crate::{Check, Checkup, Result, RowError, Secret};

/// As many as a packed format has room for.
const MOST_SCHEMAS: usize = 32_000;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct ProtobufSchema {
    /// A `.proto` file, whose imports lie in its directory or one above it. A file of any other
    /// name is a descriptor set, as `protoc --include_imports -o` writes it.
    pub file: PathBuf,
    /// The message's full name, such as `shop.Order`.
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AvroSchema {
    /// An `.avsc` file. With no registry, a body is a bare datum of this schema. A sink with a
    /// registry registers it.
    pub schema_file: Option<PathBuf>,
    /// A schema registry: `http(s)://[user:password@]host:port`. A body then starts with its
    /// schema's id, in Confluent's framing.
    pub schema_registry_url: Option<Secret>,
    /// PEM file of the authorities to trust for an `https` registry, in place of the system's.
    pub ca_cert_path: Option<PathBuf>,
    /// The subject whose latest schema a sink writes, or under which it registers `schema_file`.
    /// For Kafka it is `TOPIC-value` unless set.
    pub subject: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SchemaSpec {
    Protobuf(ProtobufSchema),
    Avro(AvroSchema),
}

/// Turns bodies of one schema, or of one registry's schemas, into JSON and back.
#[async_trait]
pub trait Codec: Send + Sync {
    /// JSON on one line, of `max_bytes` at most.
    fn decode(&self, body: &[u8], max_bytes: usize) -> Result<Vec<u8>, RowError>;

    /// With no `schema_id`, it writes the sink's own schema. The error quotes no value.
    fn encode(&self, value: Json<'_>, schema_id: Option<u32>) -> Result<Vec<u8>, String>;

    /// The id that a body gives for its schema, if they come from a registry.
    fn schema_id(&self, _body: &[u8]) -> Option<u32> {
        None
    }

    /// Asks the registry for a schema, unless it has before.
    async fn fetch(&self, _schema_id: u32) -> Result<()> {
        Ok(())
    }

    /// Finds or registers the schema that a sink writes, under its own subject or else this one.
    async fn prepare_writing(&self, _subject: Option<&str>) -> Result<Option<u32>> {
        Ok(None)
    }

    /// For `faucet doctor`: connects to the registry, and asks nothing.
    async fn reach(&self) -> Option<Result<String>> {
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Schema(pub(super) u16);

struct Entry {
    name: String,
    /// A schema that only a dead letter names has none.
    spec: Option<SchemaSpec>,
    /// Of its file, so that a pipeline that is loaded again sees a change.
    modified: Option<SystemTime>,
    codec: OnceLock<Result<Box<dyn Codec>, String>>,
}

static ENTRIES: RwLock<Vec<&'static Entry>> = RwLock::new(Vec::new());

impl SchemaSpec {
    fn file(&self) -> Option<&PathBuf> {
        match self {
            Self::Protobuf(schema) => Some(&schema.file),
            Self::Avro(schema) => schema.schema_file.as_ref(),
        }
    }

    fn name(&self) -> String {
        let file = self.file().map(|file| file.display().to_string()).unwrap_or_default();
        match self {
            Self::Protobuf(schema) => format!("protobuf:{} in {file}", schema.message),
            Self::Avro(AvroSchema { schema_registry_url: Some(url), .. }) => {
                let past_login = url.expose().rsplit('@').next().unwrap_or_default();
                format!("avro:{}", past_login.rsplit("://").next().unwrap_or_default())
            }
            Self::Avro(_) => format!("avro:{file}"),
        }
    }
}

impl Schema {
    /// It reads the schema on first use.
    pub fn new(spec: SchemaSpec) -> Result<Self, String> {
        let modified = spec.file().and_then(|file| file.metadata().ok()?.modified().ok());
        let new = Entry { name: spec.name(), spec: Some(spec), modified, codec: OnceLock::new() };
        Self::intern(new, |old, new| old.spec == new.spec && old.modified == new.modified)
    }

    /// For `#[serde(deserialize_with)]`, from a [`ProtobufSchema`].
    pub fn from_protobuf<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(SchemaSpec::Protobuf(Deserialize::deserialize(from)?)).map_err(D::Error::custom)
    }

    /// For `#[serde(deserialize_with)]`, from an [`AvroSchema`].
    pub fn from_avro<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(SchemaSpec::Avro(Deserialize::deserialize(from)?)).map_err(D::Error::custom)
    }

    /// The schema of this name that a pipeline has, or else one that can read nothing.
    pub(super) fn named(name: &str) -> Result<Self, String> {
        let new = Entry { name: name.into(), spec: None, modified: None, codec: OnceLock::new() };
        Self::intern(new, |old, new| old.name == new.name)
    }

    fn intern(new: Entry, serves: fn(&Entry, &Entry) -> bool) -> Result<Self, String> {
        let mut entries = ENTRIES.write().expect("no holder panics");
        let index = entries.iter().rposition(|old| serves(old, &new)).unwrap_or(entries.len());
        if index == MOST_SCHEMAS {
            return Err(format!("one process can hold {MOST_SCHEMAS} schemas at most"));
        }
        if index == entries.len() {
            entries.push(Box::leak(Box::new(new)));
        }
        Ok(Self(index as u16))
    }

    fn entry(self) -> &'static Entry {
        ENTRIES.read().expect("no holder panics")[usize::from(self.0)]
    }

    pub fn codec(self) -> Result<&'static dyn Codec, &'static str> {
        let Entry { name, spec, codec, .. } = self.entry();
        let load = || match spec {
            Some(spec) => (super::extensions()?.load)(spec),
            None => {
                Err(format!("the pipeline no longer has the value_format {name:?}; restore it"))
            }
        };
        codec.get_or_init(load).as_deref().map_err(String::as_str)
    }

    /// Its settings, if its schemas come from a registry.
    pub fn registry(self) -> Option<&'static AvroSchema> {
        match &self.entry().spec {
            Some(SchemaSpec::Avro(avro)) if avro.schema_registry_url.is_some() => Some(avro),
            _ => None,
        }
    }

    pub async fn examine(self, checkup: &mut Checkup) {
        if let Ok(codec) = self.codec()
            && let Some(reached) = codec.reach().await
        {
            checkup.note(reached);
        }
    }

    pub fn check(self, check: &mut Check) {
        if let Err(problem) = self.codec() {
            check.error("value_format", problem);
        }
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entry().name.fmt(f)
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.entry().name)
    }
}
