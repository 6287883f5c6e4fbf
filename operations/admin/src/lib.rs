//! The API and the console of a running process.
