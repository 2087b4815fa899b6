//! A label's name and its description, each as one more row of that label.

use std::collections::BTreeMap;

use toolkit_runtime::row::{Answer, Line, Row};

/// By label or field. A description may be empty.
pub type Descriptions = BTreeMap<String, String>;

/// None for a label that is a mere number or letter, and has no description.
pub fn rows_of(label: &str, descriptions: &Descriptions) -> Vec<Row> {
    let name = as_words(label);
    let is_word = |word: &str| word.chars().filter(|c| c.is_alphabetic()).count() > 1 || !word.is_ascii();
    let says_something = name.split(' ').any(|word| is_word(word) && word != "label" && word != "class");
    let description = descriptions.get(label).filter(|description| !description.trim().is_empty());
    let texts = says_something.then_some(name).into_iter().chain(description.cloned());
    texts.map(|text| Row::new(Line::InFile("labels".into()), text, Answer::Label(label.into()))).collect()
}

/// `card_not_working`, `CardNotWorking` and `card/not-working` all give `card not working`.
fn as_words(label: &str) -> String {
    let mut text = String::new();
    let mut follows_lower_case = false;
    for character in label.chars() {
        if follows_lower_case && character.is_uppercase() {
            text.push(' ');
        }
        follows_lower_case = character.is_lowercase();
        text.push(if "_-/.:|".contains(character) { ' ' } else { character });
    }
    text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_words_and_a_code_only_by_its_description() {
        let descriptions = Descriptions::from([("7".into(), "A lost card".into())]);
        let texts = |label| rows_of(label, &descriptions).into_iter().map(|row| row.text).collect::<Vec<_>>();
        for label in ["card_not_working", "CardNotWorking", "card/not-working", "CARD NOT  WORKING"] {
            assert_eq!(texts(label), ["card not working"]);
        }
        assert_eq!(texts("好"), ["好"]);
        assert_eq!(texts("7"), ["A lost card"]);
        for label in ["3", "B", "LABEL_0"] {
            assert_eq!(texts(label), [""; 0]);
        }
    }
}
