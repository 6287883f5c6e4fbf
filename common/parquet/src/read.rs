//! A Parquet file as the text of JSON Lines, so that the file source reads it as it reads those.

use std::io::{self, BufRead, Read};
use std::slice::Iter;
use std::sync::Arc;

use arrow_array::StructArray;
use arrow_schema::{DataType, FieldRef, Fields, Schema, TimeUnit};
use faucet_common_files::invalid;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as Physical;
use parquet::file::reader::ChunkReader;
use parquet::schema::types::ColumnDescPtr;

use crate::json;

const BATCH_BYTES: i64 = 1 << 20;
const MOST_BATCH_ROWS: i64 = 1024;

pub struct JsonLines {
    batches: ParquetRecordBatchReader,
    leaves: Vec<ColumnDescPtr>,
    text: Vec<u8>,
    taken: usize,
}

fn damaged(error: impl std::fmt::Display) -> io::Error {
    invalid(format!("it is damaged, or is not Parquet that faucet can read ({error})"))
}

fn is_int96(leaf: &ColumnDescPtr) -> bool {
    leaf.physical_type() == Physical::INT96
}

/// Spark and Hive write times as `INT96`. As nanoseconds, those before 1677 or after 2262 would
/// wrap around.
fn in_microseconds(fields: &[FieldRef], leaves: &mut Iter<'_, ColumnDescPtr>) -> Fields {
    let change = |field: &FieldRef| {
        let mut within =
            |inner: &FieldRef| Arc::clone(&in_microseconds(std::slice::from_ref(inner), leaves)[0]);
        let kind = match field.data_type() {
            DataType::List(item) => DataType::List(within(item)),
            DataType::Map(entries, is_sorted) => DataType::Map(within(entries), *is_sorted),
            DataType::Struct(fields) => DataType::Struct(in_microseconds(fields, leaves)),
            other => match leaves.next().is_some_and(is_int96) {
                true => DataType::Timestamp(TimeUnit::Microsecond, None),
                false => other.clone(),
            },
        };
        field.as_ref().clone().with_data_type(kind)
    };
    fields.iter().map(change).collect()
}

impl JsonLines {
    pub fn new(file: impl ChunkReader + 'static) -> io::Result<Self> {
        // Parquet's own types say all that JSON can, and are far fewer than Arrow's.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let mut footer = ArrowReaderMetadata::load(&file, options.clone()).map_err(damaged)?;
        let leaves = footer.parquet_schema().columns().to_vec();
        if leaves.iter().any(is_int96) {
            let schema = Schema::new(in_microseconds(footer.schema().fields(), &mut leaves.iter()));
            let options = options.with_schema(Arc::new(schema));
            footer = ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options)
                .map_err(damaged)?;
        }
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer);
        let groups = reader.metadata().row_groups().iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
        let rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, MOST_BATCH_ROWS);
        let batches = reader.with_batch_size(rows as usize).build().map_err(damaged)?;
        Ok(Self { batches, leaves, text: Vec::new(), taken: 0 })
    }
}

impl BufRead for JsonLines {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.taken == self.text.len()
            && let Some(batch) = self.batches.next()
        {
            let batch = batch.map_err(damaged)?;
            let (count, rows) = (batch.num_rows(), StructArray::from(batch));
            let write = json::writer(&rows, &mut self.leaves.iter()).map_err(damaged)?;
            self.text.clear();
            self.taken = 0;
            for row in 0..count {
                write(row, &mut self.text);
                self.text.push(b'\n');
            }
        }
        Ok(&self.text[self.taken..])
    }

    fn consume(&mut self, size: usize) {
        self.taken += size;
    }
}

impl Read for JsonLines {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let size = self.fill_buf()?.read(out)?;
        self.consume(size);
        Ok(size)
    }
}
