//! The prompts. Those that are built in are short, since every request pays for them, and the same for every base.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tokenizer::Tokenizer;
use super::vocab::{TURN_END, TURN_START};
use crate::choices::{PromptChoice, PromptFormat};
use crate::error::bad_input;

/// ChatML with no default system message. For one user message it gives the `chat` prompt below.
const CHAT_TEMPLATE: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}{% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

/// The Jinja by which a stock client gives a model one of its `prompts`. Without `chat`, a recipe's own takes the last message.
pub fn chat_template(with_bos: bool, prompts: &[Prompt]) -> String {
    let bos = if with_bos { "{{ bos_token }}" } else { "" };
    let own = prompts.get(Prompt::index_for(PromptFormat::Chat, prompts));
    let own = own.filter(|prompt| matches!(prompt.format, PromptFormat::Template(_)));
    let Some((before, after)) = own.and_then(|prompt| prompt.template.split_once("{text}")) else {
        return format!("{bos}{CHAT_TEMPLATE}");
    };
    format!("{bos}{{{{ {} + messages[-1]['content'] + {} }}}}", json!(before), json!(after))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    pub format: PromptFormat,
    /// `{text}` stands for the text.
    pub template: String,
}

impl Prompt {
    pub fn all(choices: &[PromptChoice]) -> Vec<Self> {
        let mut templates = 0;
        let prompt = |choice: &PromptChoice| {
            let (format, template) = match choice {
                PromptChoice::Raw => (PromptFormat::Raw, "Text: {text}\nAnswer:\n"),
                PromptChoice::Chat => {
                    (PromptFormat::Chat, "<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n")
                }
                PromptChoice::Template(template) => {
                    templates += 1;
                    (PromptFormat::Template(templates), template.as_str())
                }
            };
            Self { format, template: template.into() }
        };
        choices.iter().map(prompt).collect()
    }

    /// The one that a request in this format gets: its own, or else the first.
    pub fn index_for(format: PromptFormat, prompts: &[Self]) -> usize {
        prompts.iter().position(|prompt| prompt.format == format).unwrap_or(0)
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

    /// A stock client would read a control token that [`Self::join`] spells out.
    pub fn check(&self, tokenizer: &Tokenizer) -> Result<()> {
        if tokenizer.spells_control(&self.template.replace(TURN_START, " ").replace(TURN_END, " ")) {
            return Err(bad_input(
                format!("the format {:?} holds a control token of the base", self.template),
                format!("take it out; a format may use only {TURN_START} and {TURN_END}"),
            ));
        }
        Ok(())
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
