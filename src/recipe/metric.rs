//! The metrics that a gate can read.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, ParseError, VariantArray};
use toolkit_runtime::columns::Kind;

/// Declared in the order in which messages list them, and compared by name.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(into = "&'static str", try_from = "String")]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    Accuracy,
    MicroF1,
    JointF1,
    MacroF1,
    Precision,
    Recall,
    ExactMatch,
    IntervalLow,
    IntervalHigh,
    Majority,
    Baseline,
    Ece,
    Coverage,
    CoveredAccuracy,
    Malformed,
    Unreadable,
    Rows,
    Overlap,
    Drop,
    DropP,
    Agreement,
    Similarity,
    TokenMismatches,
    StandardError,

    TtftP50,
    TtftP95,
    LatencyP50,
    LatencyP95,
    TokS,
    ColdMs,
    #[strum(to_string = "rss_MiB")]
    RssMib,
    #[strum(to_string = "size_MiB")]
    SizeMib,
    Requests,
    Failures,
    WallS,

    Throughput,
    ThroughputInBudget,
    LoadedLatencyP95,
    LoadedTtftP95,
    #[strum(to_string = "loaded_rss_MiB")]
    LoadedRssMib,
    LoadedFailures,
    PrefillTokS,
    DecodeTokS,
}

/// Where a metric's value comes from.
#[derive(PartialEq)]
enum Group {
    Score,
    Drift,
    Benchmark,
    Load,
}

impl Metric {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    /// What a task's models are compared by.
    pub fn main(kind: Kind, one_label: bool) -> Self {
        match kind {
            Kind::Joint => Self::JointF1,
            _ if one_label => Self::Accuracy,
            _ => Self::MicroF1,
        }
    }

    /// Its key in a table of gates.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it is a metric of an artifact's predictions. A gate on one must hold in every prompt format.
    pub fn is_quality(self) -> bool {
        matches!(self.group(), Group::Score | Group::Drift)
    }

    pub fn needs_labelled_rows(self) -> bool {
        self.group() == Group::Score && self != Self::Malformed
    }

    /// Whether it compares an export's predictions with the trained model's.
    pub fn is_drift(self) -> bool {
        self.group() == Group::Drift
    }

    /// Whether it takes several clients at once. Load is measured only if the recipe asks for it.
    pub fn is_load(self) -> bool {
        self.group() == Group::Load
    }

    fn group(self) -> Group {
        match self {
            Self::Accuracy
            | Self::MicroF1
            | Self::JointF1
            | Self::MacroF1
            | Self::Precision
            | Self::Recall
            | Self::ExactMatch
            | Self::IntervalLow
            | Self::IntervalHigh
            | Self::Majority
            | Self::Baseline
            | Self::Ece
            | Self::Coverage
            | Self::CoveredAccuracy
            | Self::Malformed
            | Self::Unreadable
            | Self::Rows
            | Self::Overlap
            | Self::StandardError => Group::Score,
            Self::Drop | Self::DropP | Self::Agreement | Self::Similarity | Self::TokenMismatches => {
                Group::Drift
            }
            Self::TtftP50
            | Self::TtftP95
            | Self::LatencyP50
            | Self::LatencyP95
            | Self::TokS
            | Self::ColdMs
            | Self::RssMib
            | Self::SizeMib
            | Self::Requests
            | Self::Failures
            | Self::WallS => Group::Benchmark,
            Self::Throughput
            | Self::ThroughputInBudget
            | Self::LoadedLatencyP95
            | Self::LoadedTtftP95
            | Self::LoadedRssMib
            | Self::LoadedFailures
            | Self::PrefillTokS
            | Self::DecodeTokS => Group::Load,
        }
    }
}

/// Gates are hashed into step keys and listed in evidence in this order, which a new metric must not disturb.
impl Ord for Metric {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name().cmp(other.name())
    }
}

impl PartialOrd for Metric {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl TryFrom<String> for Metric {
    type Error = ParseError;

    fn try_from(name: String) -> Result<Self, ParseError> {
        name.parse()
    }
}
