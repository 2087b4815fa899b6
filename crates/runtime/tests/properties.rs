//! Seeded properties of offsets and of the parsers, on any Unicode text.

use rand::prelude::*;
use toolkit_runtime::row::{Answer, Field};
use toolkit_runtime::text::clean::{Clean, Cleaning};
use toolkit_runtime::text::offsets::{occurrences, value_offsets, without_overlaps};
use toolkit_runtime::text::rule::TextRule;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_runtime::text::vocab::Vocab;

fn texts(count: usize) -> Vec<String> {
    let pieces = [
        "a",
        "aa",
        " ",
        "\n",
        "the",
        "é",
        "e\u{301}",
        "東",
        "दि",
        "🙂",
        "👩‍👧",
        "\u{200d}",
        "{",
        "}",
        "{a}",
        "<b>",
        "<!--",
        "-->",
        "&amp;",
        "&#",
        "\0",
    ];
    let mut random = StdRng::seed_from_u64(0);
    let mut text =
        |_| (0..random.random_range(1..30)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
    (0..count).map(&mut text).collect()
}

#[test]
fn every_occurrence_and_every_kept_span_covers_its_value() {
    let mut random = StdRng::seed_from_u64(0);
    for text in texts(500) {
        let edges: Vec<usize> = (0..=text.len()).filter(|at| text.is_char_boundary(*at)).collect();
        let mut span = |_| {
            let start = random.random_range(0..edges.len() - 1);
            ("x", edges[start]..edges[random.random_range(start + 1..edges.len())])
        };
        let answer = Answer::Fields(Field::of_spans(&text, (0..4).map(&mut span).collect()));
        let all = value_offsets(&text, &answer);
        for span in &all {
            let found = occurrences(&text, span.value);
            assert!(
                !found.is_empty() && found.into_iter().all(|range| text[range] == *span.value),
                "{text:?}"
            );
        }
        let kept = without_overlaps(all.clone());
        assert!(kept.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start));
        for span in &all {
            let mut overlapping = kept
                .iter()
                .filter(|one| one.range.start < span.range.end && span.range.start < one.range.end);
            assert!(overlapping.any(|one| one.range.len() >= span.range.len()), "{text:?}");
        }
    }
}

#[test]
fn a_cut_text_is_made_of_the_texts_own_start_and_end() {
    let tokenizer = Tokenizer::new(&Vocab::sample()).unwrap();
    for (limit, text) in (4..40).cycle().zip(texts(500)) {
        assert!(text.starts_with(&*tokenizer.truncate(&text, limit).unwrap()));
        let ends = tokenizer.truncate_middle(&text, limit).unwrap();
        let is_joint = |(at, _): (usize, &str)| {
            text.starts_with(&ends[..at]) && text.trim_end().ends_with(&ends[at + 1..])
        };
        assert!(text.starts_with(&*ends) || ends.match_indices(' ').any(is_joint), "{text:?}: {ends:?}");
    }
}

#[test]
fn any_text_can_be_a_templates_literal_and_no_text_is_cleaned_to_nothing() {
    let cleaning = Cleaning::learn(&[Clean::Comments, Clean::Html], &[]);
    for text in texts(500) {
        let rule =
            TextRule::of_template(&format!("{}{{c}}", text.replace('{', "{{").replace('}', "}}"))).unwrap();
        assert_eq!(rule.join(&["v".into()], false), format!("{text}v"));
        assert_eq!(cleaning.apply(&text).trim().is_empty(), text.trim().is_empty(), "{text:?}");
    }
}

#[test]
fn the_short_way_for_ascii_gives_the_ids_of_the_library() {
    let file =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/families/bert-label/tokenizer.json");
    let long = "a".repeat(101);
    let pieces = [
        "Oslo", "lamp", "refunds", "[SEP]", "##", "don't", "4821", "_", "$", " ", "\t", "\r\n", "\u{b}",
        &long,
    ];
    let mut random = StdRng::seed_from_u64(0);
    for lowercase in [true, false] {
        let mut vocab = Vocab::read(file.as_ref()).unwrap();
        vocab.json["normalizer"]["lowercase"] = lowercase.into();
        let tokenizer = Tokenizer::new(&vocab).unwrap();
        for length in 0..600 {
            let mut text: String = (0..length % 9).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            text.push(char::from(random.random_range(0..128_u8)));
            let (ids, _) = tokenizer.encode_with_offsets(&text).unwrap();
            assert_eq!(tokenizer.encode(&text).unwrap(), ids, "{text:?}");
        }
    }
}
