//! Small files that would take much memory, and cells past the last column that is read.

use std::io::{Cursor, Write};
use std::sync::Arc;

use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use zip::write::SimpleFileOptions;

use crate::files::{classify, refused, rows};

const TOO_FAR: &[&str] = &["unpacks to more than"];

fn zipped(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Each row has its cells' columns and the numbers of their strings.
fn xlsx(strings: &[&str], rows: impl IntoIterator<Item = Vec<(&'static str, usize)>>) -> Vec<u8> {
    let mut sheet = String::new();
    for (row, cells) in (1..).zip(rows) {
        let cell = |(column, string)| format!("<c r='{column}{row}' t='s'><v>{string}</v></c>");
        sheet += &format!("<row r='{row}'>{}</row>", cells.into_iter().map(cell).collect::<String>());
    }
    let strings: String = strings.iter().map(|text| format!("<si><t>{text}</t></si>")).collect();
    let kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link = |to: &str, target: &str| {
        format!("<Relationships><Relationship Id='s' Type='{kind}/{to}' Target='{target}'/></Relationships>")
    };
    zipped(&[
        ("_rels/.rels", &link("officeDocument", "xl/workbook.xml")),
        (
            "xl/workbook.xml",
            &format!("<workbook xmlns:r='{kind}'><sheets><sheet name='a' r:id='s'/></sheets></workbook>"),
        ),
        ("xl/_rels/workbook.xml.rels", &link("worksheet", "worksheets/a.xml")),
        ("xl/sharedStrings.xml", &format!("<sst>{strings}</sst>")),
        ("xl/worksheets/a.xml", &format!("<worksheet><sheetData>{sheet}</sheetData></worksheet>")),
    ])
}

#[test]
fn a_string_that_a_workbook_repeats_counts_each_time_and_so_does_the_room_before_a_far_cell() {
    let long = "a ".repeat(1 << 19);
    let header = vec![("A", 0), ("B", 1)];
    let with = |row: Vec<_>, count| {
        xlsx(&["text", "label", &long], [header.clone()].into_iter().chain(vec![row; count]))
    };
    refused(with(vec![("A", 2), ("B", 1)], 2000), &classify(), TOO_FAR);
    refused(with(vec![("AMI", 0)], 50_000), &classify(), TOO_FAR);

    let cell =
        format!("<table:table-cell office:value-type='string'><text:p>{long}</text:p></table:table-cell>");
    let content = format!(
        "<table:table><table:table-row table:number-rows-repeated='2000'>{cell}</table:table-row></table:table>"
    );
    refused(zipped(&[("content.xml", &content)]), &classify(), TOO_FAR);
}

#[test]
fn a_column_past_the_limit_is_named_unless_it_has_no_header() {
    let strings = ["text", "label", "where is it", "late"];
    let far_label = xlsx(&strings, [vec![("A", 0), ("API", 1)], vec![("A", 2), ("API", 3)]]);
    refused(far_label, &classify(), &["column 1101", "limit of 1024 columns"]);
    let stray = xlsx(&strings, [vec![("A", 0), ("B", 1)], vec![("A", 2), ("B", 3), ("XFD", 3)]]);
    assert_eq!(rows(stray, &classify()), ["where is it => late"]);
}

#[test]
fn a_string_that_parquet_repeats_counts_each_time() {
    let schema = parse_message_type("message m { required binary text (UTF8); }").unwrap();
    let properties = WriterProperties::builder().set_dictionary_page_size_limit(8 << 20).build();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties)).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let long = ByteArray::from("a".repeat(1 << 17).as_str());
    column.typed::<ByteArrayType>().write_batch(&vec![long; 1000], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    refused(writer.into_inner().unwrap(), &classify(), TOO_FAR);
}

#[test]
fn a_huge_column_name_is_refused() {
    let table = format!("text,label,{}\nslow,late,1\n", "n".repeat(1025));
    refused(table, &classify(), &["a column's name is longer than the limit of 1024 bytes"]);
}
