//! The figures that a gate can read.

/// Figures of an artifact's answers. A gate on one must hold in every prompt format.
pub const QUALITY_FIGURES: &[&str] = &[
    "accuracy",
    "micro_f1",
    "macro_f1",
    "precision",
    "recall",
    "exact_match",
    "interval_low",
    "interval_high",
    "majority",
    "ece",
    "coverage",
    "covered_accuracy",
    "malformed",
    "rows",
    "overlap",
    "drop",
    "drop_p",
    "agreement",
    "similarity",
    "standard_error",
];

pub const CALIBRATION_FIGURES: &[&str] = &[
    "ttft_p50",
    "ttft_p95",
    "latency_p50",
    "latency_p95",
    "tok_s",
    "cold_ms",
    "rss_MiB",
    "size_MiB",
    "requests",
    "failures",
    "wall_s",
];

/// Measured only if the recipe asks for them.
pub const LOAD_FIGURES: &[&str] = &[
    "throughput",
    "throughput_in_budget",
    "loaded_latency_p95",
    "loaded_ttft_p95",
    "loaded_rss_MiB",
    "loaded_failures",
    "prefill_tok_s",
    "decode_tok_s",
];

/// Those of an export's answers that compare them with the trained model's.
pub const DRIFT_FIGURES: &[&str] = &["drop", "drop_p", "agreement", "similarity"];
