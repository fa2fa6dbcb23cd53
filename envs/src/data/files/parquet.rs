//! The rows of a Parquet file, a page at a time.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use rlcore::Json;

use super::rows::{ARCHIVE, Place, Rows};
use crate::data::fields::{Fields, MAX_DEPTH, json};

/// Values that are decoded ahead in each column. Each keeps its page in memory.
const BATCH: usize = 16;
const MAX_VALUES: u64 = 4 << 20;

/// The names of the columns, from the metadata near a file's end.
pub(super) fn columns(metadata: &[u8]) -> Result<Vec<String>> {
    let schema = guarded(|| Ok(ParquetMetaDataReader::decode_schema(metadata)?))?;
    Ok(schema.root_schema().get_fields().iter().map(|field| field.name().into()).collect())
}

pub(super) fn rows(file: File) -> Result<Rows> {
    let reader = guarded(|| Ok(SerializedFileReader::new(file)?))?;
    let metadata = reader.metadata();
    for column in metadata.file_metadata().schema_descr().columns() {
        ensure!(
            column.path().parts().len() <= MAX_DEPTH,
            "a column nests deeper than the limit of {MAX_DEPTH} levels. Flatten it"
        );
    }
    // A group whose average row is past the limit is refused before any of it is unpacked.
    let mut before = 0u64;
    for group in metadata.row_groups() {
        let rows = group.num_rows().max(0) as u64;
        let average = group.total_byte_size().max(0) as u64 / rows.max(1);
        let (first, last) = (before.saturating_add(1), before.saturating_add(rows));
        json::check_size(average as usize)
            .map_err(|e| anyhow!("in rows {first} to {last}, {e}"))?;
        // A list of equal numbers takes no room in the file, and 100 bytes an item once it is read.
        let values = group.columns().iter().map(|column| column.num_values().max(0) as u64);
        ensure!(
            values.fold(0, u64::saturating_add) / rows.max(1) <= MAX_VALUES,
            "rows {first} to {last} have more than the limit of {MAX_VALUES} values each. Remove some"
        );
        before = last;
    }
    let mut rows = RowIter::from_file_into(Box::new(reader)).with_batch_size(BATCH);
    let next = move || guarded(|| Ok(rows.next().transpose()?.map(object))).transpose();
    let rows = (1..).map(Place::Row).zip(std::iter::from_fn(next));
    Ok(Box::new(rows.map(|(place, row)| (place, row.and_then(fields)))))
}

/// The reader panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("bad data")));
    result.map_err(|error| {
        anyhow!("{error}. It must be whole Parquet, with snappy, gzip, zstd or no compression")
    })
}

fn fields(row: Json) -> Result<Fields> {
    let text = serde_json::to_string(&row)?;
    drop(row);
    json::check_size(text.len())?;
    Ok(serde_json::from_str(&text)?)
}

fn object(row: Row) -> Json {
    let entry = |(name, field)| match field {
        Field::Str(text) => (name, text.into()),
        Field::Group(row) => (name, object(row)),
        Field::Bytes(bytes) if name == ARCHIVE => (name, STANDARD.encode(bytes.data()).into()),
        other => (name, value(&other)),
    };
    Json::Object(row.into_columns().into_iter().map(entry).collect())
}

fn value(field: &Field) -> Json {
    let key = |field: &Field| match field {
        Field::Str(text) => text.clone(),
        other => other.to_string(),
    };
    match field {
        Field::Null => Json::Null,
        Field::Bool(value) => (*value).into(),
        Field::Byte(value) => (*value).into(),
        Field::Short(value) => (*value).into(),
        Field::Int(value) => (*value).into(),
        Field::Long(value) => (*value).into(),
        Field::UByte(value) => (*value).into(),
        Field::UShort(value) => (*value).into(),
        Field::UInt(value) => (*value).into(),
        Field::ULong(value) => (*value).into(),
        Field::Float(value) => (*value).into(),
        Field::Double(value) => (*value).into(),
        Field::Str(text) => text.as_str().into(),
        // Some writers do not mark their strings as text. Other bytes, such as images, mean
        // nothing to a task.
        Field::Bytes(bytes) => bytes.as_utf8().ok().into(),
        Field::Group(row) => row.get_column_iter().map(|(k, v)| (k.clone(), value(v))).collect(),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        Field::MapInternal(map) => map.entries().iter().map(|(k, v)| (key(k), value(v))).collect(),
        // Dates, times and decimals.
        other => other.to_string().into(),
    }
}
