//! Parquet, for the file source and sink.
