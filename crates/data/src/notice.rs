//! What was inferred about a file is said in the log. A file may be opened several times, so each thing is said once.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use toolkit_store::log;

static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
}

/// For a reading that is only tried.
pub fn quietly<T>(attempt: impl FnOnce() -> T) -> T {
    let was_quiet = IS_QUIET.replace(true);
    let result = attempt();
    IS_QUIET.set(was_quiet);
    result
}

pub fn tell(message: String) {
    if !IS_QUIET.get() && SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone()) {
        log::info(message.replace(char::is_control, " "));
    }
}

pub fn warn(message: String) {
    tell(format!("warning: {message}"));
}

/// `a`, `b` and `c`.
pub fn quoted<S: AsRef<str>>(names: &[S]) -> String {
    const MOST: usize = 12;
    let mut names: Vec<String> =
        names.iter().take(MOST + 1).map(|name| format!("`{}`", name.as_ref())).collect();
    if let Some(one_too_many) = names.get_mut(MOST) {
        *one_too_many = "more".into();
    }
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}
