//! The flags of every command that reads a file of rows.

use std::str::FromStr;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;
use toolkit_data::{FileFormat, ReadOptions};
use toolkit_runtime::columns::Offsets;

#[derive(Args)]
#[command(next_help_heading = "Reading the file")]
pub struct ReadArgs {
    /// The column of the text
    #[arg(long, value_name = "COLUMN")]
    text: Option<String>,
    /// The column of the answer
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// Columns that each hold one field
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    fields: Option<Vec<String>>,
    /// What parts several labels in one cell
    #[arg(long, value_name = "TEXT")]
    label_separator: Option<String>,
    /// The names of tags that are given as numbers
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
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

impl From<ReadArgs> for ReadOptions {
    fn from(args: ReadArgs) -> Self {
        Self {
            text: args.text,
            label: args.label,
            fields: args.fields,
            label_separator: args.label_separator,
            tags: args.tags,
            offsets: args.offsets,
            form: args.form,
            encoding: args.encoding,
            separator: args.separator,
            quotes: args.quotes,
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
