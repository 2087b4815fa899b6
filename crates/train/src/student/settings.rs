//! How long a student is trained, and at what rate.

use toolkit_runtime::model::architecture::Architecture;

use crate::options::TrainSettings;
use crate::settings::Settings;
use crate::speed::Size;

/// More tokens than this, over all epochs, teach a student little more.
const MOST_TOKENS: f64 = 2.6e6;
/// Of the forward passes of one student's training. That takes about four minutes of a core.
const MOST_PRODUCTS: f64 = 2.5e12;
const MOST_EPOCHS: usize = 40;

/// The training of the full model, which no student's outlasts.
pub struct FullTraining<'a> {
    pub architecture: &'a Architecture,
    pub settings: Settings,
    pub rows: usize,
    /// The unlabelled texts that a student learns too.
    pub taught: usize,
    /// Of a typical row.
    pub size: Size,
}

/// Fills in what `given` leaves open. A generator learns as slowly as it does without a teacher.
pub fn settings(given: &TrainSettings, student: &Architecture, full: &FullTraining) -> TrainSettings {
    let mut settings = given.clone();
    settings.freeze = given.freeze.min(student.layers.len() - 1);
    if student.output.generates() {
        return settings;
    }
    // An altered copy is read beside each row.
    let samples = full.taught + 2 * full.rows;
    let spent = (full.settings.epochs * full.rows) as f64 * full.size.products(full.architecture);
    let affordable = spent.min(MOST_PRODUCTS) / full.size.products(student);
    let epochs = affordable.min(MOST_TOKENS / full.size.tokens as f64) / samples as f64;
    settings.epochs.get_or_insert((epochs.round() as usize).clamp(1, MOST_EPOCHS));
    // The teacher's probabilities are smooth already, and validation says little until the rate has come down.
    settings.label_smoothing.get_or_insert(0.0);
    settings.patience.get_or_insert(0);
    if student.hidden_size == full.architecture.hidden_size {
        return settings;
    }

    // The recipe's rates and frozen layers are meant for the base.
    let batch_size = *settings.batch_size.get_or_insert(2 * full.settings.batch_size);
    let rate = (0.2 / student.hidden_size as f64).min(2e-3) * (batch_size as f64 / 64.0).sqrt();
    TrainSettings {
        learning_rate: Some((rate * 1e6).round() / 1e6),
        // The rows of words that training lacks must stay comparable to the others.
        embedding_rate: Some(0.2),
        freeze: 0,
        lora: None,
        ..settings
    }
}
