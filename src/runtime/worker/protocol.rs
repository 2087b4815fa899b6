//! What a worker is asked. A request is one line of JSON, and so is its response. The scripts in `tests/interop`
//! and `bench` write these lines too.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::prediction::Prediction;

/// A prediction, and the milliseconds that its text waited in the queue.
pub type QueuedPrediction = (Prediction, f64);

/// Every text's prediction, and the seconds that all of them took.
pub type LoadResult = (Vec<QueuedPrediction>, f64);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Answer {
        text: String,
        #[serde(rename = "way")]
        options: DecodeOptions,
    },
    TokenMismatch {
        text: String,
        prompt: usize,
    },
    /// The logits after each of these runs of ids, fed in turn, for comparison with other tools.
    Logits(Vec<Vec<u32>>),
    /// A head's logits for these ids, for the same purpose.
    Scores(Vec<u32>),
    /// A text's ids, from our tokenizer and from the runtime's.
    Ids(String),
    /// The response is a [`LoadResult`].
    UnderLoad {
        texts: Vec<String>,
        clients: usize,
    },
    PeakRss,
    /// Each row's ids, logits and answer.
    Check(Vec<Map<String, Value>>),
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = r#"{"answer":{"text":"Hello","way":{"prompt":0,"decoding":"constrained"}}}"#;

    #[test]
    fn the_decode_options_are_written_as_way() {
        let request = Request::Answer { text: "Hello".into(), options: DecodeOptions::FIRST };
        assert_eq!(serde_json::to_string(&request).unwrap(), ANSWER);
    }

    #[test]
    fn the_decode_options_are_read_from_way() {
        let request: Request = serde_json::from_str(ANSWER).unwrap();
        let Request::Answer { options, .. } = request else { panic!("it is read as another request") };
        assert_eq!(options, DecodeOptions::FIRST);
    }
}
