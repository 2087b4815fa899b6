//! Standard error: one timestamped line per result, copied to the run's log file, and progress bars
//! that show only on a terminal.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static FILE: Mutex<Option<File>> = Mutex::new(None);
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn copy_to(path: &Path) -> Result<()> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    *FILE.lock().unwrap_or_else(PoisonError::into_inner) = Some(file);
    Ok(())
}

/// For a process that shares its terminal with others.
pub fn hide_bars() {
    BARS.set_draw_target(indicatif::ProgressDrawTarget::hidden());
}

pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn info(message: impl Display) {
    let line = format!("{} {message}\n", now());
    emit(&line, &line);
}

pub fn warn(message: impl Display) {
    info(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    emit(&format!("error: {message}\n"), &format!("{} error: {message}\n", now()));
}

/// A closed pipe or a full disk must not stop the work that is being reported, so write errors are dropped.
fn emit(screen: &str, kept: &str) {
    let _ = BARS.suspend(|| std::io::stderr().write_all(screen.as_bytes()));
    if let Some(file) = FILE.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
        let _ = file.write_all(kept.as_bytes());
    }
}

pub fn bar(label: impl Display, length: usize) -> ProgressBar {
    styled(label, length as u64, "{prefix} {wide_bar} {pos}/{len} {msg} {eta} left")
}

pub fn byte_bar(label: impl Display, length: u64) -> ProgressBar {
    styled(label, length, "{prefix} {wide_bar} {bytes}/{total_bytes} {eta} left")
}

fn styled(label: impl Display, length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = ProgressBar::new(length).with_style(style).with_prefix(label.to_string());
    BARS.add(bar.with_finish(ProgressFinish::AndClear))
}
