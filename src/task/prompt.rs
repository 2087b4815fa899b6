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
    pub fn join(
        &self,
        tokenizer: &Tokenizer,
        text: &str,
        encode: impl Fn(&str) -> Result<Vec<u32>>,
    ) -> Result<Vec<u32>> {
        let mut ids: Vec<u32> = tokenizer.before.into_iter().collect();
        for (turn, body) in self.template.split(TURN_START).enumerate() {
            ids.extend((turn > 0).then(|| tokenizer.marker(TURN_START)).transpose()?);
            for (part, plain) in body.split(TURN_END).enumerate() {
                ids.extend((part > 0).then(|| tokenizer.marker(TURN_END)).transpose()?);
                if !plain.is_empty() {
                    ids.extend(encode(&plain.replace("{text}", text))?);
                }
            }
        }
        Ok(ids)
    }

    pub fn ids(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
        self.join(tokenizer, text, |plain| tokenizer.encode(plain))
    }

    /// The ids before the text's first.
    pub fn start(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let (one, other) = (self.ids(tokenizer, "a")?, self.ids(tokenizer, "1")?);
        Ok(one.iter().zip(other).take_while(|(a, b)| *a == b).map(|(id, _)| *id).collect())
    }
}
