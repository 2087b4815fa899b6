//! Cutting a vocabulary down to the tokens that a task needs.

use std::collections::{HashMap, HashSet};

use super::{Scheme, TURN_END, TURN_START, Token, Vocab, byte_characters, opened_token};

/// For each token that merges make, the tokens that it is merged from.
type Parts<'a> = HashMap<String, Vec<&'a str>>;

/// Keeps a token, and every token that it is merged from.
fn keep(kept: &mut HashSet<String>, parts: &Parts, text: &str) {
    let mut pending = vec![text];
    while let Some(text) = pending.pop() {
        if kept.insert(text.to_owned()) {
            pending.extend(parts.get(text).into_iter().flatten().copied());
        }
    }
}

impl Vocab {
    /// A token's one character, if it has no more than that beside its scheme's mark for a word's start or middle.
    fn character(&self, token: &Token) -> Option<char> {
        let mark = if self.scheme == Scheme::WordPiece { "##" } else { "▁" };
        let rest = token.text.strip_prefix(mark).filter(|rest| !rest.is_empty());
        rest.unwrap_or(&token.text).parse().ok()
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

    /// The control tokens that stay whether or not a text uses them.
    fn special_tokens(&self) -> Vec<&str> {
        let mut special = vec![TURN_START, TURN_END];
        for text in [&self.before, &self.after, &self.unknown, &self.padding].into_iter().flatten() {
            special.push(text.as_str());
        }
        // RoBERTa's positions count on from its padding token's id, so the control tokens at the start keep theirs.
        let leading = self.tokens.iter().take(4).filter(|token| token.is_control());
        special.extend(leading.map(|token| token.text.as_str()));
        special
    }

    /// The commonest first, as far as the file tells.
    pub fn by_frequency(&self) -> Vec<String> {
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

    /// The ids of all that a text can be cut into, single characters too, with the commonest first.
    pub fn ids_by_frequency(&self) -> Vec<usize> {
        let ranked = self.by_frequency();
        let ranks: HashMap<&str, usize> = ranked.iter().map(String::as_str).zip(0..).collect();
        let mut ids: Vec<usize> =
            (0..self.tokens.len()).filter(|id| self.tokens[*id].added.is_none()).collect();
        ids.sort_by_cached_key(|id| ranks.get(self.tokens[*id].text.as_str()).copied().unwrap_or(usize::MAX));
        // Only Unigram has scores, and those cover its characters too.
        ids.sort_by(|a, b| self.tokens[*b].score.total_cmp(&self.tokens[*a].score));
        ids
    }

    /// [`Self::trim_to`], with the commonest tokens for the budget.
    pub fn trim(&mut self, used: impl IntoIterator<Item = u32>, budget: usize) {
        self.trim_to(used, &self.by_frequency(), budget);
    }

    /// Keeps the tokens in `used`, the alphabet, `budget` more from the start of `ranked`, and every token that a kept
    /// one is merged from. So any text still encodes, and a text whose tokens were all in `used` encodes as before.
    ///
    /// Returns how far into `ranked` the budget reached.
    pub fn trim_to(
        &mut self,
        used: impl IntoIterator<Item = u32>,
        ranked: &[String],
        budget: usize,
    ) -> usize {
        let mut parts = Parts::new();
        for (left, right) in &self.merges {
            parts.entry(format!("{left}{right}")).or_default().extend([left.as_str(), right.as_str()]);
        }
        let used: Vec<&str> = used.into_iter().map(|id| self.tokens[id as usize].text.as_str()).collect();
        let mut kept = HashSet::new();
        for text in self.alphabet(&used) {
            keep(&mut kept, &parts, &text);
        }
        for text in used.into_iter().chain(self.special_tokens()) {
            keep(&mut kept, &parts, text);
        }
        let limit = kept.len().saturating_add(budget);
        let mut reached = 0;
        while reached < ranked.len() && kept.len() < limit {
            keep(&mut kept, &parts, &ranked[reached]);
            reached += 1;
        }
        let opens_a_kept_word = |text: &String| {
            !parts.contains_key(text) && opened_token(text).is_some_and(|word| kept.contains(&word))
        };
        self.tokens.retain(|token| kept.contains(&token.text) || opens_a_kept_word(&token.text));
        self.merges.retain(|(left, right)| kept.contains(&format!("{left}{right}")));
        reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::tokenizer::Tokenizer;

    #[test]
    fn a_trimmed_vocabulary_keeps_used_tokens_and_encodes_any_text() {
        let mut vocab = Vocab::sample();
        let used = Tokenizer::new(&vocab).unwrap().encode("refund").unwrap();
        vocab.trim(used, 1);
        let tokenizer = Tokenizer::new(&vocab).unwrap();

        let ids = tokenizer.encode("refund the").unwrap();
        let pieces: Vec<&str> = ids.iter().map(|id| vocab.tokens[*id as usize].text.as_str()).collect();
        assert_eq!(pieces, ["refund", "Ġ", "th", "e"]);

        let text = "the \u{4}\0 Zoë 東京 🙂\u{10ffff}\r\n";
        assert_eq!(tokenizer.decode(&tokenizer.encode(text).unwrap()), text.as_bytes());
    }
}
