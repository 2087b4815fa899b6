//! Typed fields: how each locale's values are read, and how values in standard form are found in their texts.

use serde_json::{Value, json};
use toolkit_data::ReadOptions;

use crate::files::{extract, jsonl, refused, rows};

fn typed(locale: &str, types: Value) -> ReadOptions {
    ReadOptions { locale: Some(locale.into()), types: serde_json::from_value(types).unwrap(), ..extract() }
}

fn read(locale: &str, own_type: Value, text: &str) -> Result<Value, String> {
    typed(locale, json!({"f": own_type})).field_types().unwrap().read("f", text, text, None).unwrap()
}

#[test]
fn a_date_is_read_as_its_locale_writes_it() {
    for (locale, text) in [
        ("en-GB", "5 March 2026"),
        ("en-GB", "05/03/2026"),
        ("en-GB", "Thursday, the 5th of March, 2026"),
        ("en_us", "3/5/2026"),
        ("en-US", "MAR. 5, 2026"),
        ("en-US", "March fifth, 2026"),
        ("en", "2026-03-05"),
        ("de", "Do., 5. März 2026"),
        ("de-AT", "5.3.2026"),
        ("de-DE", "5. Mrz. 2026"),
        ("de-DE", "5. Maerz 2026"),
        ("fr-FR", "le 5 mars 2026"),
        ("es-MX", "jueves 5 de marzo de 2026"),
        ("pl-PL", "5 marca 2026 r."),
        ("ru-RU", "5 марта 2026 г."),
        ("ja-JP", "２０２６年3月5日"),
        ("ko-KR", "2026년 3월 5일"),
        ("hi-IN", "५ मार्च २०२६"),
    ] {
        assert_eq!(read(locale, json!("date"), text), Ok(json!("2026-03-05")), "{locale}: {text}");
    }
    assert_eq!(read("fr", json!("date"), "5 sept. 2026"), Ok(json!("2026-09-05")));
    assert_eq!(read("fr", json!("date"), "5 aout 2026"), Ok(json!("2026-08-05")));
    assert_eq!(read("fr", json!("date"), "5 dec 2026"), Ok(json!("2026-12-05")));
    assert_eq!(read("cs", json!("date"), "5. červen 2026"), Ok(json!("2026-06-05")));
    assert_eq!(read("es", json!("date"), "mar, 5 de mayo de 2026"), Ok(json!("2026-05-05")));
    assert_eq!(read("en", json!("date"), "3/25/2026"), Ok(json!("2026-03-25")));
    assert_eq!(read("en", json!("date"), "twenty-first of May 2026"), Ok(json!("2026-05-21")));
}

#[test]
fn a_number_is_read_as_its_locale_writes_it() {
    for (locale, text, number) in [
        ("en-US", "$1,200.50", 1200.5),
        ("en-US", "-€.5", -0.5),
        ("en-US", "1.200", 1.2),
        ("en-GB", "20 pounds", 20.0),
        ("en-GB", "two hundred and five", 205.0),
        ("en-IN", "₹12,34,567", 1_234_567.0),
        ("de-DE", "1.200", 1200.0),
        ("de-DE", "1.200,50 EUR", 1200.5),
        ("de-DE", "49,- €", 49.0),
        ("de-DE", "fünfundzwanzig", 25.0),
        ("de-CH", "CHF 1’200.50", 1200.5),
        ("fr-FR", "1\u{202f}200,5 €", 1200.5),
        ("es-MX", "1,200.5", 1200.5),
        ("es-MX", "uno coma cinco", 1.5),
        ("sv", "1 200,5 kr", 1200.5),
    ] {
        assert_eq!(read(locale, json!("number"), text), Ok(json!(number)), "{locale}: {text}");
    }
    assert_eq!(read("en", json!("integer"), "1,200.00"), Ok(json!(1200)));
    assert_eq!(read("de", json!("boolean"), " Ja"), Ok(json!(true)));
    assert_eq!(read("en", json!(["Low", "High"]), "HIGH"), Ok(json!("High")));
}

#[test]
fn what_would_take_a_guess_gets_a_reason() {
    for (locale, own_type, text, reason) in [
        ("en-GB", "date", "5 March", "no year"),
        ("en-GB", "date", "March 2026", "no day"),
        ("en-GB", "date", "05/03/26", "no century"),
        ("en-GB", "date", "next Monday", "not a calendar date"),
        ("en-GB", "date", "5-7 March 2026", "not a calendar date"),
        ("en-GB", "date", "the day before 5 March 2026", "not a calendar date"),
        ("en-GB", "date", "second Monday of March 2026", "not a calendar date"),
        ("en-US", "number", "2 100", "as en-US writes"),
        ("en-GB", "date", "30 February 2026", "no such day"),
        ("en-GB", "date", "Monday 5 March 2026", "weekday"),
        ("en-US", "date", "13/05/2026", "month would be 13"),
        ("en", "date", "03/05/2026", "either"),
        ("th-TH", "date", "5/3/2569", "between"),
        ("en-US", "number", "1,5", "as en-US writes"),
        ("de-DE", "number", "1.5", "as de-DE writes"),
        ("fr-FR", "number", "1.200", "as fr-FR writes"),
        ("en-US", "number", "3-5", "as en-US writes"),
        ("en-US", "number", "2 million", "words beside"),
        ("en-US", "number", "1.5k", "words beside"),
        ("en-US", "number", "five five hundred", "not a number"),
        ("en-US", "number", "", "not a number"),
        ("en-US", "integer", "2.5", "whole"),
        ("en-US", "integer", "1234567890123456", "15 digits"),
        ("en-US", "boolean", "maybe", "neither"),
    ] {
        let found = read(locale, json!(own_type), text);
        assert!(found.as_ref().is_err_and(|found| found.contains(reason)), "{locale}: {text}: {found:?}");
    }
}

#[test]
fn a_number_is_read_with_what_touches_it() {
    let read = |locale: &str, text: &str, value: &str| {
        let types = typed(locale, json!({"f": "number"})).field_types().unwrap();
        types.read("f", value, text, text.find(value)).unwrap().ok()
    };
    for text in ["$150 million", "$150k", "$1,150", "150.5", "$.150", "2150", "150万円"] {
        assert_eq!(read("en", text, "150"), None, "{text}");
    }
    for (locale, text, parts) in [
        ("fr", "2 150 €", &["2", "150"][..]),
        ("fr", "rendez 12 euros 50 pour lui", &["12", "12 euros", "50"]),
        ("de", "bitte 12€50.", &["12", "50"]),
        ("en", "$12 and 50 cents", &["12", "$12", "50"]),
        ("en", "ten dollars and five cents", &["ten", "five"]),
        ("en", "(one hundred and twenty items)", &["one", "one hundred", "twenty"]),
        ("en", "one and a half dollars", &["one"]),
        ("en", "1 1/2 cups", &["1"]),
        ("de", "5 TEUR", &["5"]),
        ("fr", "5 k€", &["5"]),
        ("de", "50 Cent", &["50"]),
        ("en", "50¢ or 99p", &["50", "99"]),
        ("en", "$2 M or $5 grand", &["2", "5"]),
        ("en", "minus $50", &["50", "$50"]),
    ] {
        for part in parts {
            assert_eq!(read(locale, text, part), None, "{part} of {text}");
        }
    }
    for (locale, text) in [
        ("de", "am 5. März 2026 120 Stück"),
        ("de", "120 € und 30 €"),
        ("fr", "120 euros 30 euros"),
        ("fr", "au moins 120"),
        ("en", "120 dollars 05/03/2026"),
        ("en", "a refund--$120"),
        ("en", "120% or 120 per cent"),
    ] {
        assert_eq!(read(locale, text, "120"), Some(json!(120.0)), "{text}");
    }
    assert_eq!(read("en", "two and five, or two, hundred", "two"), Some(json!(2.0)));
    assert_eq!(read("en", "a refund of –$150", "150"), Some(json!(-150.0)));
    assert_eq!(read("en", "twenty five", "five"), None);
    assert_eq!(read("en", "twenty-five", "twenty"), None);
    for text in ["No.150", "A-150", "100-150 m of it", "2 150 kg", "(150), 3", "150, 200"] {
        assert_eq!(read("en", text, "150"), Some(json!(150.0)), "{text}");
    }
    assert_eq!(read("en", "a balance of -$150", "150"), Some(json!(-150.0)));
    let german = typed("de", json!({"sum": "number"}));
    assert_eq!(rows("text;sum\n1,2 kg zu 1.200;1.200\n", &german), ["1,2 kg zu 1.200 => sum@10=1.200"]);
}

#[test]
fn a_value_in_standard_form_becomes_the_text_that_it_was_read_from() {
    let options =
        typed("en-GB", json!({"due": "date", "sum": "number", "count": "integer", "paid": "boolean"}));
    let found = |text: &str, fields: Value| {
        rows(jsonl([json!({"text": text, "fields": fields})]), &{
            let mut options = options.clone();
            options.types.retain(|name, _| fields.get(name).is_some());
            options
        })
        .remove(0)
        .replace(text, "")
    };
    for (text, fields, expected) in [
        ("Due on the 5 March 2026 of all days.", json!({"due": "2026-03-05"}), " => due@11=5 March 2026"),
        ("by March 5th, 2026", json!({"due": "2026-03-05 00:00:00"}), " => due@3=March 5th, 2026"),
        ("by 5 March 2026", json!({"due": "05/03/2026"}), " => due@3=5 March 2026"),
        ("from 4 March to 5 March.", json!({"due": "2026-03-05"}), " => due@16=5 March"),
        ("not 5 March 2025", json!({"due": "2026-03-05"}), " => due=2026-03-05"),
        ("£1,200.50 for 5, not 5.50", json!({"sum": 1200.5, "count": 5}), " => count@15=5, sum@2=1,200.50"),
        ("by 5 March 2026", json!({"due": 46086}), " => due@3=5 March 2026"),
        ("£141.28 in all", json!({"sum": "141,28"}), " => sum@2=141.28"),
        ("£1,109.80", json!({"sum": "1,109.8"}), " => sum@2=1,109.80"),
        ("3-5 items by 3 May", json!({"due": "2026-05-03"}), " => due@13=3 May"),
        ("one of them wants 1", json!({"count": 1}), " => count@18=1"),
        ("50 in, -$50 out", json!({"sum": -50}), " => sum@9=50"),
        ("add .5 of it", json!({"sum": 0.5}), " => sum@4=.5"),
        ("twenty five or five", json!({"count": "5"}), " => count@15=five"),
        ("item A-12 at -12", json!({"sum": -12}), " => sum@13=-12"),
        ("on 12 March 2026 for 12.00", json!({"sum": 12}), " => sum@21=12.00"),
        ("A-20 cost 20.00", json!({"order": "A-20", "sum": 20}), " => order=A-20, sum@10=20.00"),
        ("7 mugs for £7.00", json!({"sum": 7, "count": 7}), " => count@0=7, sum@13=7.00"),
        ("it cost £20", json!({"sum": "£20", "paid": "Yes"}), " => paid=true, sum=£20"),
    ] {
        assert_eq!(found(text, fields), expected, "{text}");
    }
}

#[test]
fn a_choice_takes_its_listed_spelling_and_a_row_with_another_is_set_aside() {
    let options = typed("en", json!({"risk": ["Low", "High"]}));
    assert_eq!(rows("text,risk\na b,HIGH\nc d,huge\n", &options), ["a b => risk=High", "aside 3"]);
}

#[test]
fn a_type_needs_its_field_and_a_known_locale() {
    let sheet = "text,due\nby 5 March 2026,5 March 2026\n";
    let due = json!({"due": "date"});
    refused(sheet, &ReadOptions { locale: None, ..typed("", due.clone()) }, &["`due`", "locale"]);
    refused(sheet, &typed("xx-YY", due), &["xx-YY", "en-US"]);
    refused(sheet, &typed("en", json!({"dew": "date"})), &["`dew` has a type"]);
}
