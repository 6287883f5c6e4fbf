//! Object stores, for the file source and sink.
