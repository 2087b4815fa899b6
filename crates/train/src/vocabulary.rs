//! Trims a base's vocabulary to a task, and prepares for the fragments that unseen words then break into.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use rayon::prelude::*;
use toolkit_runtime::example::Example;
use toolkit_runtime::head::Head;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::Module;
use toolkit_runtime::row::Row;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_runtime::text::vocab::Vocab;

use crate::base::Base;
use crate::languages;
use crate::options::ModelOptions;

/// A base with more tokens than this is taken to be multilingual.
const MOST_MONOLINGUAL: usize = 64_000;
/// A token that stands in no more rows than this is as likely to be missing as one of an unseen word.
const RARE: usize = 2;

/// Common tokens kept beside those of the training rows. An encoder's worth lies in the words that it knows.
pub fn default_budget(reads: Reads) -> usize {
    if reads == Reads::NextToken { 2000 } else { 12_000 }
}

/// A second tokenizer, which lacks the rare tokens that only the training rows have kept in the vocabulary. It cuts
/// their words as the model's tokenizer will cut words that training never saw.
pub struct Fragments {
    tokenizer: Tokenizer,
    /// The model's id for each of its own.
    ids: Vec<u32>,
}

impl Fragments {
    /// For a head whose targets are not tokens.
    pub fn examples(&self, head: &Head, row: &Row) -> Result<Vec<Example>> {
        let mut examples = head.examples(&self.tokenizer, row, 0)?;
        for id in examples.iter_mut().flat_map(|example| &mut example.ids) {
            *id = self.ids[*id as usize];
        }
        Ok(examples)
    }
}

pub struct Trimming<'a> {
    pub head: &'a Head,
    pub rows: &'a [Row],
    pub options: &'a ModelOptions,
    /// Whether the base has been trimmed for this task before.
    pub has_parent: bool,
    /// Without the weights, the vocabulary has the right size, but not the right languages.
    pub reads_weights: bool,
    /// Few rows show too little of a domain's words to trim by.
    pub has_few_rows: bool,
}

impl Trimming<'_> {
    /// `None` for a generator, whose answers are spelled in the tokens of the text.
    pub fn apply(&self, base: &mut Base) -> Result<Option<Fragments>> {
        let tokenizer = Tokenizer::new(&base.vocab)?;
        let counts = self.row_counts(&tokenizer)?;
        let own = self.head.own_tokens(&tokenizer)?;
        let mut used: BTreeSet<u32> = counts.keys().chain(&own).copied().collect();
        let named = self.options.languages.as_deref().unwrap_or_default();
        let is_multilingual = base.vocab.tokens.len() > MOST_MONOLINGUAL;
        let ranked = if self.reads_weights && (is_multilingual || !named.is_empty()) {
            let mut seeds = vec![used.clone()];
            for language in named {
                seeds.push(languages::seeds(language, &tokenizer)?);
            }
            languages::rank(&base.vocab, base.table(Module::Embedding.param(), &base.vocab.tokens)?, &seeds)
        } else {
            base.vocab.by_frequency()
        };
        let frequent: HashMap<String, usize> =
            counts.iter().map(|(id, count)| (base.vocab.tokens[*id as usize].text.clone(), *count)).collect();
        let mut budget = self.budget(is_multilingual, named.len());
        if let Some(most) = self.options.most_tokens {
            let mut by_count: Vec<u32> = counts.keys().copied().collect();
            by_count.sort_by_key(|id| Reverse(counts[id]));
            let room;
            (used, room) = commonest_within(most, &base.vocab, &own, &by_count);
            budget = budget.min(room);
        }
        let reached = base.vocab.trim_to(used, &ranked, budget);
        if self.head.generates() || !self.options.trains() {
            return Ok(None);
        }
        let is_frequent =
            |id: &u32| frequent.get(&base.vocab.tokens[*id as usize].text).is_some_and(|n| *n > RARE);
        let mut smaller = base.vocab.clone();
        smaller.trim_to(
            (0..base.vocab.tokens.len() as u32).filter(is_frequent),
            &ranked[..reached],
            usize::MAX,
        );
        Ok(Some(Fragments { tokenizer: Tokenizer::new(&smaller)?, ids: ids_within(&smaller, &base.vocab) }))
    }

    /// How many rows each token stands in.
    fn row_counts(&self, tokenizer: &Tokenizer) -> Result<BTreeMap<u32, usize>> {
        let mut counts = BTreeMap::new();
        for rows in self.rows.chunks(4096) {
            let used: Vec<BTreeSet<u32>> =
                rows.par_iter().map(|row| self.head.tokens_in_use(tokenizer, row)).collect::<Result<_>>()?;
            for id in used.into_iter().flatten() {
                *counts.entry(id).or_default() += 1;
            }
        }
        Ok(counts)
    }

    /// A multilingual base's tokens are told apart less surely, so it takes more of them to cover a language.
    fn budget(&self, is_multilingual: bool, languages: usize) -> usize {
        if let Some(budget) = self.options.vocabulary_budget {
            return budget;
        }
        if self.has_parent || (self.has_few_rows && !is_multilingual) {
            return usize::MAX;
        }
        let usual = default_budget(self.head.kind().reads());
        let for_one = if is_multilingual { 2 * usual } else { usual };
        for_one + usual * languages.saturating_sub(1)
    }
}

/// The head's `own` tokens, and as many of the first in `by_count` as leave the trimmed vocabulary within `most` tokens.
/// With them comes the room that is left once all of those are kept.
fn commonest_within(most: usize, vocab: &Vocab, own: &[u32], by_count: &[u32]) -> (BTreeSet<u32>, usize) {
    let first = |count: usize| own.iter().chain(&by_count[..count]).copied();
    let size = |count: usize| {
        let mut trimmed = vocab.clone();
        trimmed.trim_to(first(count), &[], 0);
        trimmed.tokens.len()
    };
    if let Some(room) = most.checked_sub(size(by_count.len())) {
        return (first(by_count.len()).collect(), room);
    }
    let counts: Vec<usize> = (1..by_count.len()).collect();
    (first(counts.partition_point(|count| size(*count) <= most)).collect(), 0)
}

/// The id in `whole` of each token of `part`.
fn ids_within(part: &Vocab, whole: &Vocab) -> Vec<u32> {
    let ids: HashMap<&str, u32> = whole.tokens.iter().map(|token| token.text.as_str()).zip(0..).collect();
    part.tokens.iter().map(|token| ids[token.text.as_str()]).collect()
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::head::HeadKind;
    use toolkit_runtime::head::interface::HeadOptions;
    use toolkit_runtime::model::output::Output;
    use toolkit_runtime::model::trained::Model;
    use toolkit_runtime::row::{Answer, Line};
    use toolkit_runtime::schema::Schema;

    use super::*;

    #[test]
    fn a_rare_word_is_trained_in_the_fragments_that_an_unseen_one_would_take_and_a_frequent_one_is_not() {
        let row = |text: &str| Row::new(Line::Number(1), text.into(), Answer::Label("a".into()));
        let rows = [row("refund"), row(" the"), row(" the"), row(" the")];
        let options = ModelOptions { vocabulary_budget: Some(0), ..ModelOptions::default() };
        let schema = Schema::learn(&rows);
        let head_options =
            HeadOptions { schema, rows: &rows, formats: &[], reading: &options.reading, trains: true };
        let head = Head::new(HeadKind::Label, head_options);
        let model = Model { vocab: Vocab::sample(), ..Model::sample("llama", Output::next_token(), true) };
        let mut base = Base::trained("sample", model);
        let trimming = Trimming {
            head: &head,
            rows: &rows,
            options: &options,
            has_parent: false,
            reads_weights: true,
            has_few_rows: false,
        };
        let fragments = trimming.apply(&mut base).unwrap().unwrap();

        let tokenizer = Tokenizer::new(&base.vocab).unwrap();
        let whole = |row: &Row| head.examples(&tokenizer, row, 0).unwrap().remove(0).ids;
        let broken = |row: &Row| fragments.examples(&head, row).unwrap().remove(0).ids;
        assert_eq!(broken(&rows[1]), whole(&rows[1]));
        assert_eq!(broken(&rows[0]).len(), whole(&rows[0]).len() + "refund".len() - 1);
        let spelled = |ids: Vec<u32>| {
            ids.into_iter().flat_map(|id| tokenizer.spelling(id).to_vec()).collect::<Vec<_>>()
        };
        assert_eq!(spelled(broken(&rows[0])), spelled(whole(&rows[0])));
    }
}
