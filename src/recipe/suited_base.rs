//! The base that suits a task's rows.

use toolkit_runtime::columns::Kind;
use toolkit_runtime::row::Row;
use toolkit_runtime::schema::Schema;
use whatlang::{Detector, Lang};

/// A short text says little of its language, so texts are joined until they have this many bytes.
const TELLING_BYTES: usize = 300;

#[derive(PartialEq, Debug)]
pub enum SuitedBase {
    Decoder,
    MultilingualEncoder,
    EnglishEncoder,
}

impl SuitedBase {
    pub fn of(rows: &[&Row], schema: &Schema) -> Self {
        if schema.kind() == Kind::Extract && !needs_no_writing(rows, schema) {
            Self::Decoder
        } else {
            Self::encoder(rows.iter().map(|row| row.text.as_str()))
        }
    }

    pub fn encoder<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        if looks_english(texts) { Self::EnglishEncoder } else { Self::MultilingualEncoder }
    }

    /// On the hub.
    pub fn id(&self) -> &'static str {
        match self {
            Self::Decoder => "HuggingFaceTB/SmolLM2-135M-Instruct",
            Self::MultilingualEncoder => "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            Self::EnglishEncoder => "sentence-transformers/all-MiniLM-L6-v2",
        }
    }

    /// Its lines in the model's table.
    pub fn keys(&self) -> String {
        let more = match self {
            Self::Decoder => "\nlayers = 4",
            Self::MultilingualEncoder => {
                "\n# languages = [\"de\", \"en\"]    # what it must read beside the language of the rows"
            }
            Self::EnglishEncoder => "",
        };
        format!("base = \"{}\"{more}", self.id())
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Decoder => {
                "Some values do not stand in the text, so a decoder has to write them. If they are dates or numbers in \
                 standard form, give their types, and an encoder will do."
            }
            Self::MultilingualEncoder => "The texts do not look English, so the encoder is multilingual.",
            Self::EnglishEncoder => {
                "A small English encoder. Add layers = \"auto\" to look for a smaller cut of it."
            }
        }
    }
}

/// Whether at least 95% of the values stand in their texts, or are chosen from a list.
pub fn needs_no_writing(rows: &[&Row], schema: &Schema) -> bool {
    let values: usize = rows.iter().map(|row| row.answer.items().len()).sum();
    let absent: usize = rows.iter().map(|row| schema.copied(row).items_outside(&row.text).len()).sum();
    absent * 20 <= values
}

/// Whether at most a fifth of the passages are surely in another language, and at most 2% of the letters outside ASCII.
fn looks_english<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
    let mut passages = vec![String::new()];
    for text in texts {
        if let Some(passage) = passages.last_mut().filter(|passage| passage.len() < TELLING_BYTES) {
            passage.push(' ');
            passage.extend(text.chars().take(2000));
        } else {
            passages.push(text.chars().take(2000).collect());
        }
    }
    let letters = || passages.iter().flat_map(|passage| passage.chars()).filter(|c| c.is_alphabetic());
    5 * passages.iter().filter(|passage| is_foreign(passage)).count() <= passages.len()
        && 50 * letters().filter(|c| !c.is_ascii()).count() <= letters().count()
}

/// Dutch may be Afrikaans, so the likeliest language is held against English alone.
fn is_foreign(passage: &str) -> bool {
    let Some(likeliest) = whatlang::detect_lang(passage).filter(|language| *language != Lang::Eng) else {
        return false;
    };
    let found = Detector::with_allowlist(vec![likeliest, Lang::Eng]).detect(passage);
    found.is_some_and(|found| found.is_reliable() && found.lang() != Lang::Eng)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_without_accents_is_not_taken_for_english() {
        let is_english = |texts: [&str; 3]| looks_english(texts.into_iter().cycle().take(60));
        assert!(is_english([
            "where is my parcel",
            "I want the money back for this lamp",
            "café table broken"
        ]));
        assert!(!is_english([
            "waar is mijn pakket",
            "ik wil het geld voor deze lamp terug",
            "de tafel is kapot"
        ]));
        assert!(!is_english([
            "di mana paket saya",
            "saya ingin uang untuk lampu ini kembali",
            "meja itu rusak"
        ]));
    }
}
