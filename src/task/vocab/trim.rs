//! Cutting a vocabulary down to the tokens that a task needs.

use std::collections::{HashMap, HashSet};

use super::{Scheme, Token, Vocab, byte_characters};
use crate::task::answer_tokens::opened_token;
use crate::task::prompt::{TURN_END, TURN_START};

impl Vocab {
    /// A token's one character, if it has no more than that beside its scheme's mark for a word's start or middle.
    fn character(&self, token: &Token) -> Option<char> {
        let mark = if self.scheme == Scheme::WordPiece { "##" } else { "▁" };
        let mut characters =
            token.text.strip_prefix(mark).filter(|rest| !rest.is_empty()).unwrap_or(&token.text).chars();
        characters.next().filter(|_| characters.next().is_none())
    }

    /// What any text can be spelled with. A scheme without bytes keeps the Latin script, punctuation, and the
    /// characters in `used`; any other character becomes the unknown token.
    fn alphabet(&self, used: &[&str]) -> Vec<String> {
        if self.scheme == Scheme::ByteBpe {
            return byte_characters().map(String::from).into();
        }
        let seen: HashSet<char> = used.iter().flat_map(|text| text.chars()).collect();
        let wanted =
            |c: char| c < '\u{250}' || ('\u{2010}'..'\u{20d0}').contains(&c) || c == '▁' || seen.contains(&c);
        let basic =
            |token: &&Token| token.fallback_byte().is_some() || self.character(token).is_some_and(wanted);
        self.tokens.iter().filter(basic).map(|token| token.text.clone()).collect()
    }

    /// The commonest first, as far as the file tells.
    fn by_frequency(&self) -> Vec<String> {
        if !self.merges.is_empty() {
            return self.merges.iter().map(|(left, right)| format!("{left}{right}")).collect();
        }
        let ordinary = |token: &&Token| {
            token.added.is_none() && self.character(token).is_none() && !token.text.starts_with("[unused")
        };
        let mut tokens: Vec<&Token> = self.tokens.iter().filter(ordinary).collect();
        tokens.sort_by(|a, b| b.score.total_cmp(&a.score));
        tokens.into_iter().map(|token| token.text.clone()).collect()
    }

    /// Keeps the tokens in `used`, the alphabet, `budget` more of the commonest, and every token that a kept one
    /// is merged from. So any text still encodes, and a text whose tokens were all in `used` encodes as before.
    pub fn trim(&mut self, used: impl IntoIterator<Item = u32>, budget: usize) {
        let mut parts: HashMap<String, Vec<&str>> = HashMap::new();
        for (left, right) in &self.merges {
            parts.entry(format!("{left}{right}")).or_default().extend([left.as_str(), right]);
        }
        let mut kept = HashSet::new();
        let keep = |kept: &mut HashSet<String>, text: &str| {
            let mut pending = vec![text];
            while let Some(text) = pending.pop() {
                if kept.insert(text.to_owned()) {
                    pending.extend(parts.get(text).into_iter().flatten());
                }
            }
        };
        let used: Vec<&str> = used.into_iter().map(|id| self.tokens[id as usize].text.as_str()).collect();
        let special = [&self.before, &self.after, &self.unknown, &self.padding]
            .into_iter()
            .flatten()
            .map(String::as_str);
        // RoBERTa's positions count on from its padding token's id, so the control tokens at the start keep theirs.
        let leading =
            self.tokens.iter().take(4).filter(|token| token.is_control()).map(|token| token.text.as_str());
        let alphabet = self.alphabet(&used);
        let fixed =
            special.chain(leading).chain([TURN_START, TURN_END]).chain(alphabet.iter().map(String::as_str));
        used.iter().copied().chain(fixed).for_each(|text| keep(&mut kept, text));
        let limit = kept.len().saturating_add(budget);
        for text in self.by_frequency() {
            if kept.len() >= limit {
                break;
            }
            keep(&mut kept, &text);
        }
        let opens_a_kept_word = |text: &String| {
            !parts.contains_key(text) && opened_token(text).is_some_and(|word| kept.contains(&word))
        };
        self.tokens.retain(|token| kept.contains(&token.text) || opens_a_kept_word(&token.text));
        self.merges.retain(|(left, right)| kept.contains(&format!("{left}{right}")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Tokenizer;

    #[test]
    fn a_trimmed_vocabulary_keeps_used_tokens_and_encodes_any_text() {
        let mut vocab = Vocab::sample();
        let used = Tokenizer::new(&vocab).unwrap().encode("refund").unwrap();
        vocab.trim(used, 1);
        let (tokenizer, text) = (Tokenizer::new(&vocab).unwrap(), "the \u{4}\0 Zoë 東京 🙂\u{10ffff}\r\n");
        let pieces =
            tokenizer.encode("refund the").unwrap().into_iter().map(|id| &vocab.tokens[id as usize].text);
        assert_eq!(pieces.collect::<Vec<_>>(), ["refund", "Ġ", "th", "e"]);
        assert_eq!(tokenizer.decode(&tokenizer.encode(text).unwrap()), text.as_bytes());
    }
}
