//! The flags of every command that reads a file of rows.

use std::str::FromStr;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;
use toolkit_data::{ColumnNames, FileFormat, ReadOptions};
use toolkit_runtime::columns::{Kind, Offsets};
use toolkit_runtime::typed::FieldType;

#[derive(Args)]
#[command(next_help_heading = "Reading the file")]
pub struct ReadArgs {
    /// The column of the text; repeat it to read several
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// How the text is made of columns, such as "{subject}\n{body}"
    #[arg(long, value_name = "TEXT")]
    template: Option<String>,
    /// The column of the answer; repeat it for columns of 0 and 1
    #[arg(long, value_name = "COLUMN")]
    label: Vec<String>,
    /// Columns that each hold one field
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    fields: Option<Vec<String>>,
    /// Beside a label, the column of the spans
    #[arg(long, value_name = "COLUMN")]
    spans: Option<String>,
    /// What parts several labels in one cell, or `none`
    #[arg(long, value_name = "TEXT")]
    label_separator: Option<String>,
    /// The names of tags that are given as numbers, or of the places in a list of 0 and 1
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    tags: Option<Vec<String>>,
    /// What spans' offsets count
    #[arg(long, value_parser = variant_parser::<Offsets>())]
    offsets: Option<Offsets>,
    /// The file's form, where its content misleads
    #[arg(long, value_parser = variant_parser::<FileFormat>())]
    form: Option<FileFormat>,
    /// The file's encoding, such as windows-1251
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// What parts a table's cells
    #[arg(long, value_name = "CHARACTER", value_parser = ascii)]
    separator: Option<char>,
    /// Whether a table's cells can be quoted
    #[arg(long, value_name = "BOOL")]
    quotes: Option<bool>,
    /// Whether a table starts with its columns' names; without, they are 1, 2 and so on
    #[arg(long, value_name = "BOOL")]
    header: Option<bool>,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

/// For the commands that have no task yet.
#[derive(Args)]
pub struct TaskArgs {
    /// The kind of task, where the file could be read as either
    #[arg(long, value_parser = variant_parser::<Kind>())]
    kind: Option<Kind>,
    /// A field's type: integer, number, date, boolean, choice or text
    #[arg(long = "type", value_name = "FIELD=TYPE", value_parser = field_type)]
    types: Vec<(String, FieldType)>,
    /// How the texts write numbers and dates, such as en-GB
    #[arg(long, value_name = "NAME")]
    locale: Option<String>,
    #[command(flatten)]
    read: ReadArgs,
}

impl From<TaskArgs> for ReadOptions {
    fn from(args: TaskArgs) -> Self {
        Self {
            kind: args.kind,
            types: args.types.into_iter().collect(),
            locale: args.locale,
            ..args.read.into()
        }
    }
}

impl From<ReadArgs> for ReadOptions {
    fn from(args: ReadArgs) -> Self {
        Self {
            text: ColumnNames::of(args.text),
            // A shell does not turn these into a line break and a tab, as a recipe does.
            template: args.template.map(|template| template.replace("\\n", "\n").replace("\\t", "\t")),
            label: ColumnNames::of(args.label),
            fields: args.fields,
            spans: args.spans,
            label_separator: args.label_separator,
            tags: args.tags,
            offsets: args.offsets,
            form: args.form,
            encoding: args.encoding,
            separator: args.separator,
            quotes: args.quotes,
            header: args.header,
            sheet: args.sheet,
            ..Self::default()
        }
    }
}

/// For an enum of a crate that does not depend on clap.
fn variant_parser<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS.iter().copied()).try_map(|name: String| name.parse::<T>())
}

fn ascii(text: &str) -> Result<char, &'static str> {
    text.parse().ok().filter(char::is_ascii).ok_or("give one ASCII character")
}

fn field_type(text: &str) -> Result<(String, FieldType), &'static str> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(field, name)| Some((field.into(), FieldType::Named(name.parse().ok()?))));
    parsed.ok_or("write FIELD=TYPE, with integer, number, date, boolean, choice or text")
}
