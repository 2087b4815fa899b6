//! brat's standoff files: each `.txt` is a row, and the `T` lines of its `.ann` are its spans.

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::columns::Offsets;
use toolkit_runtime::error::bad_input;

use super::files::{Folder, plain_breaks};
use crate::limits::ROW_BYTES;
use crate::record::{Position, Record, Records};
use crate::{notice, spans};

pub fn fits(folder: &Folder) -> bool {
    folder.files.iter().any(|file| file.ends_with(".ann"))
}

pub fn records(folder: Folder) -> Records {
    let stems: Vec<String> =
        folder.files.iter().filter_map(|file| Some(file.strip_suffix(".txt")?.into())).collect();
    Box::new(stems.into_iter().map(move |stem| record(&folder, &stem)))
}

fn record(folder: &Folder, stem: &str) -> Result<Record> {
    let file = format!("{stem}.txt");
    let annotations = format!("{stem}.ann");
    let mut text = folder.text(&file)?;
    let mut record = Record::of(Position::File(file), []);
    if folder.has(&annotations) {
        let mut marked = Vec::new();
        for (number, line) in (1..).zip(plain_breaks(&folder.read(&annotations, ROW_BYTES + 1)?).lines()) {
            if line.starts_with('T') {
                marked.extend(fragments(line).ok_or_else(|| {
                    let message = format!("{}:{number}: {line:?} is not a span", folder.name(&annotations));
                    bad_input(
                        message,
                        "brat writes an id, a tab, the label, the start and the end, a tab and the text",
                    )
                })?);
                if line.split('\t').nth(1).is_some_and(|place| place.contains(';')) {
                    notice::warn(format!(
                        "{}: a span in several pieces is read as one span for each",
                        folder.path.display()
                    ));
                }
            }
        }
        // A copy to Windows may have changed the line ends since the offsets were counted.
        // And a span may take in the last line end.
        let whole = format!("{text}\n");
        let fits = |text: &String| spans::of_offsets(&marked, text, Offsets::CodePoints).is_ok();
        text = [text.clone(), plain_breaks(&text), whole].into_iter().find(fits).unwrap_or(text);
        record.set("spans", marked);
    } else {
        record.skip(format!("there is no {annotations}"));
    }
    record.set("text", text);
    Ok(record)
}

fn fragments(line: &str) -> Option<Vec<Value>> {
    let mut cells = line.splitn(3, '\t').skip(1);
    let (label, places) = cells.next()?.split_once(' ')?;
    let quoted = cells.next().filter(|_| !places.contains(';'));
    let fragment = |place: &str| {
        let (start, end) = place.trim().split_once(' ')?;
        Some(
            json!({"start": start.parse::<u64>().ok()?, "end": end.parse::<u64>().ok()?, "label": label, "text": quoted}),
        )
    };
    places.split(';').map(fragment).collect()
}
