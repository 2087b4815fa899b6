//! What only all of a task's labels together can show: lists of 0s and 1s, several labels in a cell, numbers that are
//! spelled in two ways, and whether a row has one label or several.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use toolkit_runtime::error::bad_input;

use crate::answers::Given;
use crate::notice;
use crate::options::{NO_SEPARATOR, ReadOptions};
use crate::record::Lists;

/// The last is doccano's, and is only warned of: ATIS has it within single labels.
const SEPARATORS: [&str; 4] = ["|", ";", ",", "#"];

/// Leaves every answer as one label or every answer as a list, but for those that have none. Gives the separator,
/// if it has found one.
pub fn settle(file: &str, answers: &mut [&mut Given], options: &ReadOptions) -> Result<Option<String>> {
    if options.label_separator.is_none() {
        unpack_bare_lists(answers);
    }
    name_marks(file, answers, options)?;
    let inferred = if options.label_separator.is_none() { separator(file, answers, options) } else { None };
    if let Some(separator) =
        inferred.or(options.label_separator.as_deref()).filter(|given| *given != NO_SEPARATOR)
    {
        for answer in answers.iter_mut() {
            match &**answer {
                Given::Label(cell) => {
                    **answer =
                        Given::Labels(parts(cell, separator).map(str::to_owned).collect(), Lists::Written)
                }
                Given::Nothing => **answer = Given::Labels(Vec::new(), Lists::Written),
                _ => {}
            }
        }
    }
    spell_numbers_alike(file, answers, options)?;
    one_or_several(answers);
    Ok(inferred.map(str::to_owned))
}

/// The number that stands for a class which is not given away.
pub fn is_hidden(label: &str) -> bool {
    matches!(label.trim(), "-1" | "-1.0")
}

fn labels_of(answer: &Given) -> &[String] {
    match answer {
        Given::Label(label) => std::slice::from_ref(label),
        Given::Labels(labels, _) => labels,
        _ => &[],
    }
}

fn parts<'a>(cell: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    cell.split(separator).map(str::trim).filter(|label| !label.is_empty())
}

/// `[a, b]` without quotes, or `1 0 1` without brackets, is a list where every cell is written so.
fn unpack_bare_lists(answers: &mut [&mut Given]) {
    let items = |cell: &str| -> Option<Vec<String>> {
        if let Some(inner) = cell.trim().strip_prefix('[').and_then(|open| open.strip_suffix(']')) {
            return Some(parts(inner, ",").map(str::to_owned).collect());
        }
        let marks: Vec<&str> = cell.split([' ', ',']).filter(|mark| !mark.is_empty()).collect();
        let are_marks = marks.len() > 2 && marks.iter().all(|mark| ["0", "1"].contains(mark));
        are_marks.then(|| marks.into_iter().map(str::to_owned).collect())
    };
    let cells = answers.iter().filter(|answer| matches!(answer, Given::Label(_)));
    let lists: Option<Vec<Vec<String>>> = cells.map(|answer| items(&labels_of(answer)[0])).collect();
    let Some(lists) = lists.filter(|lists| lists.iter().any(|list| list.len() > 1)) else { return };
    for (answer, list) in answers.iter_mut().filter(|answer| matches!(answer, Given::Label(_))).zip(lists) {
        **answer = Given::Labels(list, Lists::Written);
    }
}

/// A list such as [0, 1, 0] marks each label by its place. A list of class numbers has no number twice.
fn name_marks(file: &str, answers: &mut [&mut Given], options: &ReadOptions) -> Result<()> {
    let mark = |label: &String| crate::cells::mark(&label.as_str().into());
    // Kaggle's test sets hide a row's marks behind -1.
    for answer in answers.iter_mut() {
        if labels_of(answer).len() > 1 && labels_of(answer).iter().all(|label| is_hidden(label)) {
            **answer = Given::Nothing;
        }
    }
    let lists: Vec<&[String]> = answers
        .iter()
        .filter(|answer| matches!(answer, Given::Labels(..)))
        .map(|answer| labels_of(answer))
        .collect();
    let is_share = |label: &String| label.parse().is_ok_and(|share: f64| (0.0..=1.0).contains(&share));
    if lists.is_empty()
        || !lists.iter().copied().flatten().all(|label| mark(label).is_some() || is_share(label))
    {
        return Ok(());
    }
    if let Some(share) = lists.iter().copied().flatten().find(|label| mark(label).is_none()) {
        let message = format!("{file}: its lists hold probabilities, such as {share}, and no labels");
        return Err(bad_input(message, "round each to 0 or 1, or list the labels that apply"));
    }
    let repeats = |list: &&[String]| list.len() > 2 || (list.len() == 2 && mark(&list[0]) == mark(&list[1]));
    let width = lists[0].len();
    if let Some(other) = lists.iter().find(|list| list.len() != width) {
        if !lists.iter().any(repeats) {
            return Ok(());
        }
        let message = format!(
            "{file}: its lists of 0s and 1s have {width} places in one row and {} in another",
            other.len()
        );
        return Err(bad_input(
            message,
            "give every row a 0 or a 1 for each label, or list the labels that apply",
        ));
    }
    if width < 2 {
        return Ok(());
    }
    let names = options.tags.clone().unwrap_or_else(|| (0..width).map(|place| place.to_string()).collect());
    if names.len() != width {
        let message = format!("{file}: its lists have {width} places, and `tags` has {} names", names.len());
        return Err(bad_input(message, "name each place, in order"));
    }
    if options.tags.is_none() {
        notice::tell(format!(
            "{file}: a list has a 0 or a 1 for each of {width} labels, which are named by their places from 0; \
             `tags` or --tags gives them names"
        ));
    }
    for answer in answers {
        if let Given::Labels(marks, _) = &**answer {
            let marked = names.iter().zip(marks).filter(|(_, given)| mark(given) == Some(true));
            **answer = Given::Labels(marked.map(|(name, _)| name.clone()).collect(), Lists::Marked);
        }
    }
    Ok(())
}

/// Cells hold several labels if their parts are labels of other rows too. `billing|refund` beside `billing|fee` is
/// one label of a hierarchy.
fn separator(file: &str, answers: &[&mut Given], options: &ReadOptions) -> Option<&'static str> {
    let single = answers.iter().filter(|answer| matches!(answer, Given::Label(_)));
    let cells: BTreeSet<&str> = single.flat_map(|answer| labels_of(answer)).map(|cell| cell.trim()).collect();
    // A trained model has settled this.
    if !options.known_labels.is_empty() {
        return None;
    }
    SEPARATORS.into_iter().find(|separator| {
        let joined: Vec<&str> =
            cells.iter().copied().filter(|cell| parts(cell, separator).count() > 1).collect();
        let Some(example) = joined.first() else { return false };
        let mut places: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
        for (place, part) in joined.iter().flat_map(|cell| parts(cell, separator).enumerate()) {
            places.entry(part).or_default().insert(place);
        }
        let alone = places.keys().filter(|part| cells.contains(*part)).count();
        let moves = places.values().any(|places| places.len() > 1);
        let is_decimal =
            |cell: &&str| cell.strip_suffix(",5").is_some_and(|whole| whole.parse::<u64>().is_ok());
        let stand_alone = alone == places.len() || (moves && 2 * alone >= places.len());
        let are_several = stand_alone && *separator != "#" && !joined.iter().all(is_decimal);
        let to_split = format!("label_separator = \"{separator}\" or --label-separator");
        if are_several {
            notice::tell(format!(
                "{file}: `{example}` is read as several labels, since they also stand alone ({to_split}), \
                 and a blank cell as none; \"{NO_SEPARATOR}\" keeps it as one"
            ));
        } else if alone > 0 || moves || *separator == "|" {
            notice::warn(format!(
                "{file}: `{example}` could be one label or several, and is read as one; {to_split} parts it, \
                 and \"{NO_SEPARATOR}\" keeps it"
            ));
        }
        are_several
    })
}

/// pandas turns whole numbers into floats where a column has gaps, so `1.0` beside `1` is the same label.
fn spell_numbers_alike(file: &str, answers: &mut [&mut Given], options: &ReadOptions) -> Result<()> {
    let labels: BTreeSet<&String> = answers.iter().flat_map(|answer| labels_of(answer)).collect();
    let whole = |label: &str| {
        Some(label.strip_suffix(".0").unwrap_or(label).to_owned())
            .filter(|digits| digits.parse::<i64>().is_ok())
    };
    let is_truth = |label: &&&String| ["true", "false"].contains(&label.to_lowercase().as_str());
    let number = labels.iter().find(|label| whole(label).is_some());
    if let Some((truth, number)) = labels.iter().find(is_truth).zip(number)
        && labels.iter().all(|label| is_truth(&label) || whole(label).is_some())
    {
        let message = format!(
            "{file}: some labels are numbers, such as {number}, and others are true or false, such as {truth}"
        );
        return Err(bad_input(
            message,
            "nothing says which number stands for true; write all labels in one way",
        ));
    }
    let has_plain = options.known_labels.is_empty() && labels.iter().any(|other| !other.ends_with(".0"));
    let known: BTreeMap<String, &String> =
        options.known_labels.iter().filter_map(|known| Some((whole(known)?, known))).collect();
    let mut spellings = BTreeMap::new();
    for label in &labels {
        let Some(digits) = whole(label) else { return Ok(()) };
        let spelling = known.get(&digits).map(|known| (*known).clone()).or(has_plain.then_some(digits));
        spellings.extend(
            spelling.filter(|spelling| spelling != *label).map(|spelling| ((*label).clone(), spelling)),
        );
    }
    if let Some((from, to)) = spellings.first_key_value() {
        notice::tell(format!("{file}: whole numbers are spelled in two ways, so `{from}` is read as `{to}`"));
    }
    for answer in answers {
        let labels = match &mut **answer {
            Given::Label(label) => std::slice::from_mut(label),
            Given::Labels(labels, _) => labels,
            _ => &mut [],
        };
        for label in labels {
            if let Some(spelling) = spellings.get(label) {
                label.clone_from(spelling);
            }
        }
    }
    Ok(())
}

/// Where a tool could have written several labels and never did, each row has one.
fn one_or_several(answers: &mut [&mut Given]) {
    let needs_lists = |answer: &&mut Given| match answer {
        Given::Labels(labels, lists) => {
            labels.iter().any(|label| *label != labels[0])
                || *lists == Lists::Written
                || (*lists == Lists::Marked && labels.is_empty())
        }
        _ => false,
    };
    let several = answers.iter().any(needs_lists);
    for answer in answers {
        **answer = match std::mem::replace(*answer, Given::Nothing) {
            Given::Label(label) if several => Given::Labels(vec![label], Lists::Written),
            Given::Labels(mut labels, _) if !several => labels.pop().map_or(Given::Nothing, Given::Label),
            other => other,
        };
    }
}
