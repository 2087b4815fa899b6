//! The prompts. They are short, since every request pays for them, and the same for every base.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Tokenizer;
use crate::recipe::Format;

pub const TURN_START: &str = "<|im_start|>";
pub const TURN_END: &str = "<|im_end|>";

/// ChatML with no default system message. For one user message it gives the `chat` prompt below.
const CHAT_TEMPLATE: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}{% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

pub fn chat_template(with_bos: bool) -> String {
    format!("{}{CHAT_TEMPLATE}", if with_bos { "{{ bos_token }}" } else { "" })
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    pub format: Format,
    /// `{text}` stands for the text.
    pub template: String,
}

pub enum Piece {
    Control(u32),
    Text(String),
}

impl Prompt {
    pub fn new(format: Format) -> Self {
        let template = match format {
            Format::Raw => "Text: {text}\nAnswer:\n",
            Format::Chat => "<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n",
        };
        Self { format, template: template.into() }
    }

    /// The prompt as a stock client sends it.
    pub fn render(&self, text: &str) -> String {
        self.template.replace("{text}", text)
    }

    /// The template is cut at its control tokens before the text goes in, so the text cannot add any.
    pub fn pieces(&self, tokenizer: &Tokenizer, text: &str) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = tokenizer.bos.map(Piece::Control).into_iter().collect();
        for (turn, body) in self.template.split(TURN_START).enumerate() {
            pieces.extend((turn > 0).then_some(Piece::Control(tokenizer.turn_start)));
            for (part, plain) in body.split(TURN_END).enumerate() {
                pieces.extend((part > 0).then_some(Piece::Control(tokenizer.eos)));
                pieces.extend((!plain.is_empty()).then(|| Piece::Text(plain.replace("{text}", text))));
            }
        }
        pieces
    }

    pub fn ids(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
        join(self.pieces(tokenizer, text), |plain| tokenizer.encode(plain))
    }
}

pub fn join(pieces: Vec<Piece>, encode: impl Fn(&str) -> Result<Vec<u32>>) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Control(id) => ids.push(id),
            Piece::Text(plain) => ids.extend(encode(&plain)?),
        }
    }
    Ok(ids)
}
