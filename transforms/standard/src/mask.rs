//! `redact` and `hash`: hide a value behind a constant or a digest.

use faucet_core::json::{self, Json, Kind, Literal};
use faucet_core::{Check, Path, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::keys::name_of;
use crate::replace::{Convert, Converted, Replace};

/// Overwrites values with a mask.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct RedactConfig {
    /// The paths to overwrite. A JSONPath with wildcards takes every match; a missing field
    /// stays missing.
    pub fields: Vec<Path>,
    /// What to put in their place: any value.
    #[serde(default = "stars")]
    #[schemars(extend("default" = STARS))]
    pub mask: Literal,
}

const STARS: &str = "***";

fn stars() -> Literal {
    Literal::from(&STARS.into())
}

impl RedactConfig {
    fn step(&self, check: &mut Check) -> Option<Replace<Self>> {
        Some(Replace::new(&self.fields, None, self.clone(), check))
    }
}

transform_config!(RedactConfig);

impl Convert for RedactConfig {
    const HIDES: bool = true;

    fn convert(&self, _: usize, _: Json<'_>) -> Converted<'_> {
        Ok(Some(self.mask.json().bytes().into()))
    }
}

/// Replaces values with their digests, which can still be joined and counted.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct HashConfig {
    /// The paths to hash. Text is hashed without its quotes, and any other value as JSON with no
    /// white space. Null stays null.
    pub fields: Vec<Path>,
    /// The hash function.
    #[serde(default)]
    pub algorithm: HashAlgorithm,
    /// How the digest is written.
    #[serde(default)]
    pub encoding: HashEncoding,
    /// Hashed ahead of each value. Without one, a guessable value can be found from its digest.
    pub salt: Option<Secret>,
    /// Put the digest here and keep the original. Needs exactly one field.
    pub into: Option<Path>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HashAlgorithm {
    #[default]
    Sha256,
    Blake3,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HashEncoding {
    /// Lower-case hexadecimal.
    #[default]
    Hex,
    /// Standard base64, padded.
    Base64,
}

impl HashConfig {
    fn step(&self, check: &mut Check) -> Option<Replace<Self>> {
        if self.salt.as_ref().is_some_and(|salt| salt.expose().is_empty()) {
            let message = "it is empty, so the digests would be unsalted; give it or its variable a value, or remove the key";
            check.error("salt", message);
        }
        Some(Replace::new(&self.fields, self.into.as_ref(), self.clone(), check))
    }

    fn digest(&self, value: &[u8]) -> [u8; 32] {
        let salt = self.salt.as_ref().map_or("", Secret::expose).as_bytes();
        match self.algorithm {
            HashAlgorithm::Sha256 => {
                Sha256::new_with_prefix(salt).chain_update(value).finalize().into()
            }
            HashAlgorithm::Blake3 => {
                blake3::Hasher::new().update(salt).update(value).finalize().into()
            }
        }
    }
}

transform_config!(
    HashConfig,
    fn secret(&self) -> Option<&Secret> {
        self.salt.as_ref()
    }
);

impl Convert for HashConfig {
    const HIDES: bool = true;

    fn convert(&self, _: usize, value: Json<'_>) -> Converted<'_> {
        let digest = match value.kind() {
            Kind::Null => return Ok(Some(Json::NULL.bytes().into())),
            Kind::String => self.digest(&name_of(value)),
            _ => self.digest(&value.compact()),
        };
        let mut out = Vec::new();
        match self.encoding {
            HashEncoding::Hex => json::write_str(&mut out, &blake3::Hash::from(digest).to_hex()),
            HashEncoding::Base64 => json::write_base64(&mut out, &digest),
        }
        Ok(Some(out.into()))
    }
}
