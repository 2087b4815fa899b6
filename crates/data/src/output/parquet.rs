//! Rows as a Parquet file, in which a column that is not copied from another is optional and of a plain type.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::Type;
use serde_json::Value;

use super::table::{CellType, Cells, Header, text_of};

const GROUP_ROWS: usize = 16_384;

type Column = (String, CellType);

/// A Parquet file whose columns are copied as they are stored, so that they keep their types.
pub struct Original {
    file: File,
    metadata: ParquetMetaData,
}

impl Original {
    /// `None` unless `path` is a Parquet file with just these columns and rows.
    pub fn open(path: &Path, header: &Header, rows: usize) -> Option<Self> {
        let file = path.is_file().then(|| File::open(path).ok())??;
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&file).ok()?;
        let original = Self { file, metadata };
        let has_rows = original.metadata.file_metadata().num_rows() == rows as i64;
        (has_rows && original.fields().iter().map(|field| field.name()).eq(header.names()))
            .then_some(original)
    }

    fn fields(&self) -> &[Arc<Type>] {
        self.metadata.file_metadata().schema().get_fields()
    }

    /// Arrow's own schema would lack the answers.
    fn notes(&self) -> Option<Vec<KeyValue>> {
        let notes = self.metadata.file_metadata().key_value_metadata()?;
        Some(notes.iter().filter(|note| note.key != "ARROW:schema").cloned().collect())
    }

    fn copy<W: Write + Send>(
        &self,
        from: &RowGroupMetaData,
        to: &mut SerializedRowGroupWriter<W>,
    ) -> Result<()> {
        for chunk in from.columns() {
            let stored = ColumnCloseResult {
                bytes_written: chunk.compressed_size().try_into()?,
                rows_written: from.num_rows().try_into()?,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            to.append_column(&self.file, stored)?;
        }
        Ok(())
    }
}

pub fn write(
    header: &Header,
    rows: impl Iterator<Item = Result<Cells>>,
    original: Option<Original>,
    file: impl Write + Send,
) -> Result<()> {
    let mut fields = original.as_ref().map_or(&[][..], Original::fields).to_vec();
    let columns = &header.columns[fields.len()..];
    for (name, cell_type) in columns {
        fields.push(field(name, *cell_type)?);
    }
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(original.as_ref().and_then(Original::notes));
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
    let mut rows = rows.peekable();
    if let Some(original) = &original {
        for stored in original.metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let mut group = writer.next_row_group()?;
            original.copy(stored, &mut group)?;
            finish_group(group, columns, rows.by_ref().take(stored.num_rows().try_into()?))?;
        }
    }
    while rows.peek().is_some() {
        finish_group(writer.next_row_group()?, columns, rows.by_ref().take(GROUP_ROWS))?;
    }
    writer.close()?;
    Ok(())
}

fn finish_group<W: Write + Send>(
    mut group: SerializedRowGroupWriter<W>,
    columns: &[Column],
    rows: impl Iterator<Item = Result<Cells>>,
) -> Result<()> {
    let mut by_column = vec![Vec::new(); columns.len()];
    for row in rows {
        let mut row = row?;
        for ((name, _), cells) in columns.iter().zip(&mut by_column) {
            cells.push(row.swap_remove(name).filter(|cell| !cell.is_null()));
        }
    }
    for ((_, cell_type), cells) in columns.iter().zip(by_column) {
        let column = group.next_column()?.context("the schema lacks a column")?;
        match cell_type {
            CellType::Boolean => fill::<BoolType>(column, &cells, Value::as_bool)?,
            CellType::Integer => fill::<Int64Type>(column, &cells, Value::as_i64)?,
            CellType::Number => fill::<DoubleType>(column, &cells, Value::as_f64)?,
            CellType::Text | CellType::Empty => {
                fill::<ByteArrayType>(column, &cells, |cell| Some(text_of(cell).into_bytes().into()))?
            }
        }
    }
    group.close()?;
    Ok(())
}

fn field(name: &str, cell_type: CellType) -> Result<Arc<Type>> {
    let (physical, logical) = match cell_type {
        CellType::Boolean => (Physical::BOOLEAN, None),
        CellType::Integer => (Physical::INT64, None),
        CellType::Number => (Physical::DOUBLE, None),
        CellType::Text | CellType::Empty => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    Ok(Arc::new(field.with_repetition(Repetition::OPTIONAL).build()?))
}

fn fill<T: DataType>(
    mut column: SerializedColumnWriter,
    cells: &[Option<Value>],
    convert: impl Fn(&Value) -> Option<T::T>,
) -> Result<()> {
    let mut values = Vec::new();
    let mut is_present = Vec::new();
    for cell in cells {
        let value = cell.as_ref().and_then(&convert);
        is_present.push(i16::from(value.is_some()));
        values.extend(value);
    }
    column.typed::<T>().write_batch(&values, Some(&is_present), None)?;
    Ok(column.close()?)
}
