//! A file's rows with their answers beside them, written in the form that a file's name asks for.

mod parquet;
mod sheet;
mod table;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::error::bad_input;
use toolkit_store::atomic;

use self::table::Header;
pub use self::table::{Cells, Spool};

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
enum Form {
    Csv,
    Tsv,
    #[strum(serialize = "jsonl", serialize = "ndjson")]
    Jsonl,
    Xlsx,
    Parquet,
}

pub struct AnsweredFile {
    path: PathBuf,
    form: Form,
    input_columns: Header,
    answer_columns: Header,
    /// Each row's own cells, and its answer's.
    rows: Spool<(Cells, Cells)>,
}

impl AnsweredFile {
    /// `first_columns` of the answers are there even if no row has them.
    pub fn new(path: &Path, first_columns: &[&str]) -> Result<Self> {
        let form =
            path.extension().and_then(|extension| extension.to_str()?.parse().ok()).ok_or_else(|| {
                let help = "end its name in .csv, .tsv, .jsonl, .xlsx or .parquet";
                bad_input(format!("{} names no form that can be written", path.display()), help)
            })?;
        let mut answer_columns = Header::default();
        if form != Form::Jsonl {
            answer_columns.include(&first_columns.iter().map(|name| ((*name).into(), Value::Null)).collect());
        }
        Ok(Self {
            path: path.into(),
            form,
            input_columns: Header::default(),
            answer_columns,
            rows: Spool::new()?,
        })
    }

    /// Fails for a row that the file could not hold. `number` counts from 1.
    pub fn check_fits(&self, number: usize, cells: &Cells) -> Result<()> {
        if self.form == Form::Xlsx { sheet::check_fits_xlsx(number, cells) } else { Ok(()) }
    }

    /// `answer` is as `predict` prints it.
    pub fn push(&mut self, cells: Cells, answer: Cells) -> Result<()> {
        let answer = if self.form == Form::Jsonl { answer } else { with_a_column_for_each_field(answer) };
        self.input_columns.include(&cells);
        self.answer_columns.include(&answer);
        self.rows.push(&(cells, answer))
    }

    /// `input` is the file that the rows were read from.
    pub fn finish(self, input: &Path) -> Result<()> {
        let Self { path, form, input_columns: mut header, answer_columns, rows } = self;
        let original = parquet::Original::open(input, &header, rows.length);
        let mut renamed = Vec::new();
        for (name, cell_type) in &answer_columns.columns {
            let mut free = name.clone();
            while header.has(&free) {
                free.insert_str(0, "predicted_");
            }
            header.add(&free, *cell_type);
            renamed.push((name, free));
        }
        let mut rows = rows.read()?.map(|row| {
            let (mut cells, mut answer) = row?;
            cells.extend(
                renamed.iter().filter_map(|(name, free)| Some((free.clone(), answer.swap_remove(*name)?))),
            );
            Ok(cells)
        });
        atomic::write_with(&path, |file| match form {
            Form::Csv => sheet::write_csv(&header, rows, b',', file),
            Form::Tsv => sheet::write_csv(&header, rows, b'\t', file),
            Form::Xlsx => sheet::write_xlsx(&header, rows, file),
            Form::Parquet => parquet::write(&header, rows, original, file),
            Form::Jsonl => rows.try_for_each(|row| Ok(writeln!(file, "{}", Value::from(row?))?)),
        })
    }
}

/// A field whose name an answer uses for something else is `fields.NAME`.
pub fn field_column(field: &str, beside_label: bool) -> String {
    let is_taken = ["score", "spans", "withheld", "novelty", "truncated", "error"].contains(&field)
        || (beside_label && ["label", "guess", "abstained", "top"].contains(&field));
    if is_taken { format!("fields.{field}") } else { field.into() }
}

/// A typed field's column has its standard form. Its text is in `NAME.text`, and why it could not be read in `NAME.reason`.
fn with_a_column_for_each_field(mut answer: Cells) -> Cells {
    let Some(Value::Object(fields)) = answer.shift_remove("fields") else { return answer };
    let typed = answer.shift_remove("values").unwrap_or_default();
    let mut cells = Cells::new();
    for (name, text) in fields {
        let column = field_column(&name, answer.contains_key("label"));
        let Some(read) = typed.get(&name) else {
            cells.insert(column, text);
            continue;
        };
        let part = |key: &str| match read {
            Value::Array(each) => each.iter().map(|one| one[key].clone()).collect(),
            one => one[key].clone(),
        };
        cells.insert(column.clone(), part("value"));
        for key in ["text", "reason"] {
            if crate::cells::one_or_many(read).iter().any(|one| one.get(key).is_some()) {
                cells.insert(format!("{column}.{key}"), part(key));
            }
        }
    }
    cells.into_iter().chain(answer).collect()
}
