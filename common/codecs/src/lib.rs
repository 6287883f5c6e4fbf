//! The body formats that need a schema, and the schema registry's client.

#[cfg(feature = "registry")]
mod registry;

#[cfg(feature = "registry")]
pub use registry::Registry;
