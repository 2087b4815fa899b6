//! Who gave a row its label, on a server that has a fallback.

use serde_json::Value;

#[derive(Clone, Copy, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum AnsweredBy {
    Model,
    Fallback,
    /// The model abstained, and there is no fallback or it failed.
    Nobody,
}

impl AnsweredBy {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub enum Verdict {
    Model,
    Fallback { label: String },
    Failed,
}

impl Verdict {
    pub fn answered_by(&self) -> AnsweredBy {
        match self {
            Self::Model => AnsweredBy::Model,
            Self::Fallback { .. } => AnsweredBy::Fallback,
            Self::Failed => AnsweredBy::Nobody,
        }
    }

    /// The fallback's.
    pub fn label(&self) -> Option<&str> {
        let Self::Fallback { label } = self else { return None };
        Some(label)
    }

    /// `answer` is as `predict` prints it. Its `guess` and `score` stay the model's.
    pub fn mark(&self, answer: &mut Value) {
        answer["answered_by"] = self.answered_by().name().into();
        if let Some(label) = self.label() {
            answer["label"] = label.into();
        }
    }
}
