//! The steps between a source and a sink.
//!
//! Payloads stay JSON text: a step copies what it does not target, so numbers keep their digits
//! and keys their order. A step that changes nothing passes on the very record it was given.

/// Makes a config of a type whose `step` method reports its faults and makes the step, so that
/// what `validate` accepts is what `run` can build.
macro_rules! transform_config {
    ($config:ty $(, $more:item)?) => {
        impl faucet_core::TransformConfig for $config {
            fn check(&self, check: &mut faucet_core::Check) {
                self.step(check);
            }

            fn build(&self) -> faucet_core::Result<Box<dyn faucet_core::Transform>> {
                let mut check = faucet_core::Check::default();
                match self.step(&mut check) {
                    Some(step) if check.errors.is_empty() => Ok(Box::new(step)),
                    _ => Err($crate::refused(check)),
                }
            }

            $($more)?
        }
    };
}

mod cast;
mod edit;
mod explode;
mod filter;
mod flatten;
mod jq;
mod json_text;
mod keys;
mod keys_case;
mod limits;
mod mask;
mod near_miss;
mod project;
mod rename;
mod replace;
mod select;
mod set;
mod target;
#[cfg(test)]
mod tests;
mod validate;

pub use cast::{
    CastConfig, CastOnError, CastType, DateOrder, DecimalSeparator, EpochUnit, Spelling,
};
pub use explode::{ExplodeConfig, OnMissing};
use faucet_core::{Check, Descriptor, Error, ErrorKind, RowError, TransformConfig};
pub use filter::{FilterConfig, FilterOp};
pub use flatten::FlattenConfig;
pub use jq::{JqConfig, JqPath};
pub use json_text::{JsonEncodeConfig, JsonParseConfig, JsonParseOnError};
pub use keys_case::{KeyCase, KeysCaseConfig};
pub use mask::{HashAlgorithm, HashConfig, HashEncoding, RedactConfig};
pub use near_miss::is_near;
pub use project::{Column, ProjectConfig};
pub use rename::RenameFieldConfig;
pub use select::{DropConfig, SelectConfig};
use serde::{Deserialize, Deserializer};
pub use set::SetConfig;
pub use target::Target;
pub use validate::ValidateConfig;

pub const DESCRIPTORS: &[Descriptor<dyn TransformConfig>] = &[
    Descriptor::transform::<CastConfig>("cast", "fields: {amount: float}"),
    Descriptor::transform::<DropConfig>("drop", "fields: [debug]"),
    Descriptor::transform::<ExplodeConfig>("explode", "path: items"),
    Descriptor::transform::<FilterConfig>("filter", "path: status\nop: eq\nvalue: created"),
    Descriptor::transform::<FlattenConfig>("flatten", "separator: __"),
    Descriptor::transform::<HashConfig>("hash", "fields: [email]"),
    Descriptor::transform::<JqConfig>("jq", "program: ."),
    Descriptor::transform::<JsonEncodeConfig>("json_encode", "fields: [details]"),
    Descriptor::transform::<JsonParseConfig>("json_parse", "fields: [details]"),
    Descriptor::transform::<KeysCaseConfig>("keys_case", "mode: snake"),
    Descriptor::transform::<ProjectConfig>("project", "fields: {id: {path: order.id, type: int}}"),
    Descriptor::transform::<RedactConfig>("redact", "fields: [password]"),
    Descriptor::transform::<RenameFieldConfig>("rename_field", "fields: {old: new}"),
    Descriptor::transform::<SelectConfig>("select", "fields: [id]"),
    Descriptor::transform::<SetConfig>("set", "values: {origin: faucet}"),
    Descriptor::transform::<ValidateConfig>("validate", "schema: {type: object, required: [id]}"),
];

fn failed(message: impl Into<String>) -> RowError {
    RowError::new(ErrorKind::Transform, message)
}

fn refused(check: Check) -> Error {
    let faults = check.errors.iter().map(|fault| format!("{}: {}", fault.key, fault.message));
    Error::config(faults.collect::<Vec<_>>().join("; "))
}

/// Tells a key set to null from one that is left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// In YAML a bare `on_error: null` is no text, but it means the choice of that name.
pub fn named_or_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    let name = Option::<String>::deserialize(from)?.unwrap_or_else(|| "null".to_owned());
    T::deserialize(serde::de::value::StringDeserializer::new(name))
}
