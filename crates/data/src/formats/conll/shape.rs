//! Which of a CoNLL file's columns hold its tokens and its tags. Tags are counted from a line's end, since a token
//! may hold a space.

use std::collections::BTreeSet;

use crate::notice;
use crate::options::ReadOptions;
use crate::tokens::{are_tags, is_tag};

/// The phrases of CoNLL-2000 and 2003, whose column stands before the entities'.
const CHUNKS: [&str; 11] = ["NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "NC"];

pub struct Shape {
    /// How far from the last column each column of tags stands: the outer spans' first.
    from_end: Vec<usize>,
    /// Where tags have no `B-` or `I-`, the number of columns by which a line is told from a comment.
    bare_width: Option<usize>,
    token_column: usize,
}

pub struct Sentence {
    pub tokens: Vec<String>,
    /// One tag for each token, for each depth of nesting.
    pub layers: Vec<Vec<String>>,
    /// Where the lines say how the tokens are spaced.
    pub text: Option<String>,
}

/// Where tabs part the columns, a token may hold a space.
pub fn columns(line: &str) -> Vec<&str> {
    let separator = if line.trim_matches([' ', '\t']).contains('\t') { '\t' } else { ' ' };
    let cells = line.split(separator).map(|cell| cell.trim_matches([' ', '\t']));
    cells.filter(|cell| !cell.is_empty()).collect()
}

/// Of a sample's whole lines, but for its comments.
pub fn first_rows(sample: &str) -> Vec<Vec<&str>> {
    let lines = sample.split(['\r', '\n']).filter(|line| !line.starts_with(['#', '-'])).map(columns);
    lines.filter(|cells| !cells.is_empty()).collect()
}

/// A token must stand before it.
fn cell<'a>(cells: &[&'a str], from_end: usize) -> Option<&'a str> {
    cells.len().checked_sub(from_end + 1).filter(|at| *at > 0).map(|at| cells[at])
}

fn column<'a>(rows: &[Vec<&'a str>], from_end: usize) -> Vec<&'a str> {
    rows.iter().map(|cells| cell(cells, from_end).unwrap_or("")).collect()
}

/// The last first.
pub fn tag_columns(rows: &[Vec<&str>]) -> Vec<usize> {
    let are_words = 2 * rows.iter().filter(|cells| cells[0].contains(' ')).count() <= rows.len();
    (0..8).filter(|from_end| are_words && are_tags(&column(rows, *from_end))).collect()
}

fn names<'a>(tags: &[&'a str]) -> BTreeSet<&'a str> {
    tags.iter().filter(|tag| is_tag(tag) && **tag != "O").map(|tag| &tag[2..]).collect()
}

impl Shape {
    pub fn of(file: &str, rows: &[Vec<&str>], options: &ReadOptions) -> Self {
        let width = rows.get(rows.len() / 2).map_or(2, Vec::len);
        let stated = options.stated_label().and_then(|label| width.checked_sub(label.parse().ok()?));
        let from_end = stated.map_or_else(|| chosen(file, rows, width), |stated| vec![stated]);
        let tags = column(rows, from_end[0]);
        let is_bare = names(&tags).is_empty() && tags.iter().any(|tag| !is_tag(tag));
        let leading = width.saturating_sub(from_end[0] + 1);
        let token_column = (0..leading).find(|column| holds_words(rows, *column)).unwrap_or(0);
        Self { from_end, bare_width: is_bare.then_some(width), token_column }
    }

    pub fn tags<'a>(&self, cells: &[&'a str]) -> Option<Vec<&'a str>> {
        let is_bare = self.bare_width == Some(cells.len()) && (cells[0] != "#" || cells.last() == Some(&"O"));
        self.from_end
            .iter()
            .map(|from_end| cell(cells, *from_end).filter(|tag| is_bare || is_tag(tag)))
            .collect()
    }

    /// The error is the place of a line that has no tag.
    pub fn sentence(&self, rows: &[Vec<&str>]) -> Result<Sentence, usize> {
        let mut layers = vec![Vec::new(); self.from_end.len()];
        for (at, cells) in rows.iter().enumerate() {
            for (layer, tag) in layers.iter_mut().zip(self.tags(cells).ok_or(at)?) {
                layer.push(tag.to_owned());
            }
        }
        let token = |(at, cells): (usize, &Vec<&str>)| {
            cells.get(self.token_column).map(|token| (*token).to_owned()).ok_or(at)
        };
        Ok(Sentence {
            tokens: rows.iter().enumerate().map(token).collect::<Result<_, _>>()?,
            layers,
            text: None,
        })
    }
}

/// Before the tokens may stand their numbers, or the name of their sentence or document.
fn holds_words(rows: &[Vec<&str>], column: usize) -> bool {
    let cells: Vec<&str> = rows.iter().filter_map(|cells| cells.get(column).copied()).collect();
    let numbers = cells.iter().filter(|cell| cell.parse::<usize>().is_ok()).count();
    let repeats = cells.windows(2).filter(|pair| pair[0] == pair[1]).count();
    numbers * 10 < cells.len() * 9 && 2 * repeats < cells.len()
}

/// Whether each line is a tag and then its token, as in MIT's corpora.
pub fn starts_with_tags(rows: &[Vec<&str>]) -> bool {
    let firsts: Vec<&str> = rows.iter().map(|cells| cells[0]).collect();
    rows.iter().all(|cells| cells.len() <= 2)
        && !names(&firsts).is_empty()
        && are_tags(&firsts)
        && tag_columns(rows).is_empty()
}

/// The last column of tags, and any before it whose spans hold its own.
fn chosen(file: &str, rows: &[Vec<&str>], width: usize) -> Vec<usize> {
    let mut found = tag_columns(rows);
    let is_chunks = |from_end: &usize| {
        let names = names(&column(rows, *from_end));
        2 * names.iter().filter(|name| CHUNKS.contains(name)).count() > names.len()
    };
    if !found.iter().all(is_chunks) {
        found.retain(|from_end| !is_chunks(from_end));
    }
    let mut chosen = vec![found.first().copied().unwrap_or(0)];
    for &earlier in found.iter().skip(1) {
        let inner = column(rows, chosen[0]);
        let outer = column(rows, earlier);
        let lies_within = inner.iter().zip(&outer).all(|(inner, outer)| *inner == "O" || *outer != "O");
        let tagged = |tags: &[&str]| tags.iter().filter(|tag| **tag != "O").count();
        let numbers = [earlier, chosen[0]].map(|from_end| width.saturating_sub(from_end));
        if lies_within && 3 * tagged(&inner) <= 2 * tagged(&outer) {
            notice::tell(format!(
                "{file}: column {} has spans that are nested in those of column {}",
                numbers[1], numbers[0]
            ));
            chosen.insert(0, earlier);
        } else if inner != outer {
            notice::warn(format!(
                "{file}: the tags could be in column {} or {}; the last is taken; `label` or --label takes a column's number",
                numbers[0], numbers[1]
            ));
        }
    }
    chosen
}
