//! The prompts. They are short, since every request pays for them, and the same for every base.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::tokenizer::Tokenizer;
use super::vocab::{TURN_END, TURN_START};
use crate::choices::PromptFormat;

/// ChatML with no default system message. For one user message it gives the `chat` prompt below.
const CHAT_TEMPLATE: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}{% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

pub fn chat_template(with_bos: bool) -> String {
    let bos = if with_bos { "{{ bos_token }}" } else { "" };
    format!("{bos}{CHAT_TEMPLATE}")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    pub format: PromptFormat,
    /// `{text}` stands for the text.
    pub template: String,
}

impl Prompt {
    pub fn new(format: PromptFormat) -> Self {
        let template = match format {
            PromptFormat::Raw => "Text: {text}\nAnswer:\n",
            PromptFormat::Chat => "<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n",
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
            if turn > 0 {
                ids.push(tokenizer.marker(TURN_START)?);
            }
            for (part, plain) in body.split(TURN_END).enumerate() {
                if part > 0 {
                    ids.push(tokenizer.marker(TURN_END)?);
                }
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
        let mut ids = self.ids(tokenizer, "a")?;
        let other = self.ids(tokenizer, "1")?;
        let shared = ids.iter().zip(&other).take_while(|(a, b)| a == b).count();
        ids.truncate(shared);
        Ok(ids)
    }
}
