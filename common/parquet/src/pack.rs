//! Makes row groups of cells, and files of row groups.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use arrow_array::builder::{
    BinaryBuilder, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder,
};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use faucet_common_files::{Compression, invalid};
use faucet_common_tables::types::ColumnType;
use faucet_core::json::{Decimal, Json, Kind};
use jiff::civil::DateTime;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{self, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type};

use crate::cells;
use crate::json::EPOCH;
use crate::read::JsonLines;

/// Few enough for their columns to stay in the processor's cache.
const BATCH_ROWS: usize = 2048;
/// A column with more distinct text than this gains little from a dictionary, which is slow to fill.
const DICTIONARY_BYTES: usize = 32 << 10;

/// The columns as they were at one moment.
pub struct Packer {
    /// Each with its index among the cells.
    columns: Vec<(usize, String, ColumnType)>,
    schema: SchemaDescriptor,
    arrow: SchemaRef,
    properties: WriterProperties,
}

pub fn is_supported(kind: &ColumnType) -> bool {
    describe("", kind).is_ok()
}

/// Text goes through Arrow as bytes, since it is known to be UTF-8.
fn describe(name: &str, kind: &ColumnType) -> Result<(Type, DataType), ParquetError> {
    let of = |physical| Type::primitive_type_builder(name, physical);
    let text =
        |logical| (of(Physical::BYTE_ARRAY).with_logical_type(Some(logical)), DataType::Binary);
    let (column, arrow) = match *kind {
        ColumnType::Bool => (of(Physical::BOOLEAN), DataType::Boolean),
        ColumnType::Integer { .. } if *kind == ColumnType::BIGINT => {
            (of(Physical::INT64), DataType::Int64)
        }
        ColumnType::Double => (of(Physical::DOUBLE), DataType::Float64),
        ColumnType::Text { max_chars: None } => text(LogicalType::String),
        ColumnType::Json { parsed: false } => text(LogicalType::Json),
        ColumnType::Timestamp { digits: 6, zoned: true } => {
            let logical =
                LogicalType::Timestamp { is_adjusted_to_u_t_c: true, unit: TimeUnit::MICROS };
            (of(Physical::INT64).with_logical_type(Some(logical)), DataType::Int64)
        }
        ColumnType::Decimal { precision: 38, scale: scale @ 0..=38 } => {
            let logical = LogicalType::Decimal { scale: scale as i32, precision: 38 };
            let column = of(Physical::FIXED_LEN_BYTE_ARRAY).with_length(16).with_precision(38);
            let column = column.with_scale(scale as i32).with_logical_type(Some(logical));
            (column, DataType::Decimal128(38, scale as i8))
        }
        _ => return Err(ParquetError::General(format!("{name:?} has an unknown type"))),
    };
    Ok((column.with_repetition(Repetition::OPTIONAL).build()?, arrow))
}

/// An error of the output, such as a full disk, stays what it is.
pub(crate) fn failed(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |own| *own),
        other => io::Error::other(other),
    }
}

impl Packer {
    pub(crate) fn new<'a>(
        columns: impl Iterator<Item = (usize, &'a str, &'a ColumnType)>,
        compression: Compression,
    ) -> io::Result<Self> {
        let columns =
            Vec::from_iter(columns.map(|(at, name, kind)| (at, name.to_owned(), kind.clone())));
        let (mut types, mut fields) = (Vec::new(), Vec::new());
        for (_, name, kind) in &columns {
            let (column, arrow) = describe(name, kind).map_err(failed)?;
            types.push(Arc::new(column));
            fields.push(Field::new(name, arrow, true));
        }
        let root = Type::group_type_builder("schema").with_fields(types).build().map_err(failed)?;
        let properties = WriterProperties::builder()
            .set_compression(match compression {
                Compression::Auto => basic::Compression::SNAPPY,
                Compression::None => basic::Compression::UNCOMPRESSED,
                Compression::Gzip => basic::Compression::GZIP(Default::default()),
                Compression::Zstd => basic::Compression::ZSTD(Default::default()),
            })
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_data_page_size_limit(256 << 10)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        Ok(Self {
            columns,
            schema: SchemaDescriptor::new(Arc::new(root)),
            arrow: Arc::new(Schema::new(fields)),
            properties: properties.build(),
        })
    }

    /// Whole rows' cells as a Parquet file of their own.
    pub fn pack(&self, mut rows: &[u8]) -> io::Result<Vec<u8>> {
        let options = ArrowWriterOptions::new()
            .with_properties(self.properties.clone())
            .with_parquet_schema(self.schema.clone())
            .with_skip_arrow_metadata(true);
        let file = Vec::with_capacity(rows.len() / 2);
        let mut writer = ArrowWriter::try_new_with_options(file, Arc::clone(&self.arrow), options)
            .map_err(failed)?;
        let mut places = vec![usize::MAX; self.columns.last().map_or(0, |(at, ..)| at + 1)];
        self.columns.iter().enumerate().for_each(|(place, (at, ..))| places[*at] = place);
        let mut builders =
            Vec::from_iter(self.columns.iter().map(|(_, _, kind)| Builder::new(kind)));
        let mut scratch = Vec::new();
        while !rows.is_empty() {
            let mut count = 0;
            while count < BATCH_ROWS && !rows.is_empty() {
                while let Some((at, value)) = cells::take(&mut rows) {
                    let ((_, name, kind), builder) =
                        (&self.columns[places[at]], &mut builders[places[at]]);
                    let text = cells::text(value, kind, &mut scratch).map_err(|misfit| {
                        invalid(format!(
                            "another writer has just given {name:?} a type that a row here does not fit ({misfit}); run again, and that row will fail alone"
                        ))
                    })?;
                    if let Some(text) = text {
                        builder.push(count, text);
                    }
                }
                count += 1;
            }
            let arrays = builders.iter_mut().map(|builder| builder.finish(count)).collect();
            let batch =
                RecordBatch::try_new(Arc::clone(&self.arrow), arrays).map_err(io::Error::other)?;
            writer.write(&batch).map_err(failed)?;
        }
        writer.into_inner().map_err(failed)
    }

    /// Writes the row groups of what this and earlier packers made as one file.
    pub fn join(
        &self,
        packed: &mut dyn Iterator<Item = io::Result<Vec<u8>>>,
        out: impl Write + Send,
    ) -> io::Result<()> {
        let (root, properties) = (self.schema.root_schema_ptr(), Arc::new(self.properties.clone()));
        let mut writer = SerializedFileWriter::new(out, root, properties).map_err(failed)?;
        let footer =
            |file: &Bytes| ParquetMetaDataReader::new().parse_and_finish(file).map_err(failed);
        for file in packed {
            let mut file = Bytes::from(file?);
            let mut metadata = footer(&file)?;
            if metadata.file_metadata().schema_descr().columns() != self.schema.columns() {
                file = self.repack(file)?.into();
                metadata = footer(&file)?;
            }
            copy_row_groups(&file, &metadata, &mut writer).map_err(failed)?;
        }
        writer.close().map(drop).map_err(failed)
    }

    /// Packs rows again that were packed before a column was added or widened.
    fn repack(&self, file: Bytes) -> io::Result<Vec<u8>> {
        let mut rows = Vec::new();
        for line in JsonLines::new(file)?.split(b'\n') {
            let line = line?;
            let fields =
                Json::trusted(&line).members().filter(|(_, value)| value.kind() != Kind::Null);
            for (key, value) in fields {
                let column = self.columns.iter().find(|(_, name, _)| key.is_str(name));
                cells::push(&mut rows, column.expect("no column is ever removed").0, value);
            }
            cells::end_row(&mut rows);
        }
        self.pack(&rows)
    }
}

fn copy_row_groups<W: Write + Send>(
    file: &Bytes,
    metadata: &ParquetMetaData,
    writer: &mut SerializedFileWriter<W>,
) -> Result<(), ParquetError> {
    for group in metadata.row_groups() {
        let mut copy = writer.next_row_group()?;
        for column in group.columns() {
            let column = ColumnCloseResult {
                bytes_written: column.compressed_size() as u64,
                rows_written: group.num_rows() as u64,
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            copy.append_column(file, column)?;
        }
        copy.close()?;
    }
    Ok(())
}

/// One column of a batch.
struct Builder {
    values: Values,
    rows: usize,
}

enum Values {
    Bool(BooleanBuilder),
    Integer(Int64Builder),
    Timestamp(Int64Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder, u8),
    Text(BinaryBuilder),
}

impl Builder {
    fn new(kind: &ColumnType) -> Self {
        let values = match *kind {
            ColumnType::Bool => Values::Bool(BooleanBuilder::with_capacity(0)),
            ColumnType::Integer { .. } => Values::Integer(Int64Builder::with_capacity(0)),
            ColumnType::Timestamp { .. } => Values::Timestamp(Int64Builder::with_capacity(0)),
            ColumnType::Double => Values::Double(Float64Builder::with_capacity(0)),
            ColumnType::Decimal { scale, .. } => {
                let builder = Decimal128Builder::with_capacity(0);
                Values::Decimal(
                    builder.with_data_type(DataType::Decimal128(38, scale as i8)),
                    scale as u8,
                )
            }
            _ => Values::Text(BinaryBuilder::with_capacity(0, 0)),
        };
        Self { values, rows: 0 }
    }

    /// `text` is what [`cells::text`] gave for this type.
    #[inline]
    fn push(&mut self, row: usize, text: &[u8]) {
        const CHECKED: &str = "the tables' rules write a value plainly";
        if self.rows < row {
            self.pad(row);
        }
        self.rows += 1;
        let as_str = |text| str::from_utf8(text).expect(CHECKED);
        match &mut self.values {
            Values::Text(values) => values.append_value(text),
            Values::Bool(values) => values.append_value(text == b"t"),
            Values::Integer(values) => values.append_value(as_str(text).parse().expect(CHECKED)),
            Values::Double(values) => values.append_value(as_str(text).parse().expect(CHECKED)),
            Values::Decimal(values, scale) => {
                let number = Decimal::new(text);
                let units =
                    if number.is_zero() { Some(0) } else { number.as_integer_times(*scale) };
                values.append_value(units.expect(CHECKED));
            }
            Values::Timestamp(values) => {
                let time: DateTime = as_str(text).trim_end_matches('Z').parse().expect(CHECKED);
                values.append_value(time.duration_since(EPOCH).as_micros() as i64);
            }
        }
    }

    fn pad(&mut self, rows: usize) {
        let nulls = rows - std::mem::replace(&mut self.rows, rows);
        match &mut self.values {
            _ if nulls == 0 => {}
            Values::Text(values) => values.append_nulls(nulls),
            Values::Bool(values) => values.append_nulls(nulls),
            Values::Integer(values) | Values::Timestamp(values) => values.append_nulls(nulls),
            Values::Double(values) => values.append_nulls(nulls),
            Values::Decimal(values, _) => values.append_nulls(nulls),
        }
    }

    fn finish(&mut self, rows: usize) -> ArrayRef {
        self.pad(rows);
        self.rows = 0;
        match &mut self.values {
            Values::Text(values) => {
                let next = BinaryBuilder::with_capacity(rows, values.values_slice().len() * 9 / 8);
                Arc::new(std::mem::replace(values, next).finish())
            }
            Values::Bool(values) => Arc::new(values.finish()),
            Values::Integer(values) | Values::Timestamp(values) => Arc::new(values.finish()),
            Values::Double(values) => Arc::new(values.finish()),
            Values::Decimal(values, _) => Arc::new(values.finish()),
        }
    }
}
