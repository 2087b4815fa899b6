//! Standard error: one timestamped line per result, copied to the run's log file, and progress bars.
//! Where there is no terminal to show a bar on, it is a line twice a minute.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

const BETWEEN_LINES: Duration = Duration::from_secs(30);
/// Fewer units of work than this show no pace.
const FEWEST_UNITS: u64 = 8;

static FILE: Mutex<Option<File>> = Mutex::new(None);
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });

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

/// Drops what `work` logs on this thread, but for errors.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_QUIET.replace(true);
    let result = work();
    IS_QUIET.set(before);
    result
}

pub fn info(message: impl Display) {
    if IS_QUIET.get() {
        return;
    }
    let line = format!("{} {message}\n", now());
    emit(&line, &line);
}

pub fn warn(message: impl Display) {
    info(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    emit(&format!("error: {message}\n"), &format!("{} error: {message}\n", now()));
}

/// With JSON's escape for each character that a terminal would obey or reorder text by, but for tabs and line ends.
/// JSON stays the same JSON.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_command = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_command) {
        return text.into();
    }
    let escaped = |c: char| if is_command(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.chars().map(escaped).collect::<String>().into()
}

/// A closed pipe or a full disk must not stop the work that is being reported, so write errors are dropped.
fn emit(screen: &str, kept: &str) {
    let _ = BARS.suspend(|| std::io::stderr().write_all(inert(screen).as_bytes()));
    if let Some(file) = FILE.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
        let _ = file.write_all(inert(kept).as_bytes());
    }
}

/// A length of time, no more exactly than an estimate is.
pub fn roughly(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{:.0} s", seconds.ceil()),
        ..5400.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} hours", seconds / 3600.0),
    }
}

pub fn bar(label: impl Display, length: usize) -> ProgressBar {
    resumed_bar(label, length, 0)
}

/// For work of which `done` units were done earlier.
pub fn resumed_bar(label: impl Display, length: usize, done: usize) -> ProgressBar {
    styled(label, length as u64, done as u64, "{prefix} {wide_bar} {pos}/{len} {msg} {left}")
}

pub fn byte_bar(label: impl Display, length: u64) -> ProgressBar {
    styled(label, length, 0, "{prefix} {wide_bar} {bytes}/{total_bytes} {left}")
}

/// By the mean pace since the start. A recent pace would jump with the size of each batch.
fn time_left(elapsed: Duration, from: u64, position: u64, length: u64) -> String {
    let done = position.saturating_sub(from);
    if done < FEWEST_UNITS {
        return "measuring the pace".into();
    }
    let seconds = elapsed.as_secs_f64() * length.saturating_sub(position) as f64 / done as f64;
    format!("about {} left", roughly(seconds))
}

fn styled(label: impl Display, length: u64, from: u64, template: &str) -> ProgressBar {
    let left = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = out.write_str(&time_left(state.elapsed(), from, state.pos(), state.len().unwrap_or(0)));
    };
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar =
        ProgressBar::new(length).with_style(style.with_key("left", left)).with_prefix(label.to_string());
    let bar = BARS.add(bar.with_position(from).with_finish(ProgressFinish::AndClear));
    if BARS.is_hidden() {
        let watched = bar.downgrade();
        // Without a thread there is only less to read.
        let _ = std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(BETWEEN_LINES);
                let Some(bar) = watched.upgrade() else { return };
                info(progress_line(&bar, from));
            }
        });
    }
    bar
}

fn progress_line(bar: &ProgressBar, from: u64) -> String {
    let position = bar.position();
    let length = bar.length().unwrap_or(0);
    let state = format!("{position}/{length}, {}", bar.message());
    format!("{}: {} {}", bar.prefix(), state.trim_end(), time_left(bar.elapsed(), from, position, length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_mean_pace_of_this_run_alone() {
        let left = |from, position| time_left(Duration::from_secs(60), from, position, 1000);
        assert_eq!(left(0, 100), "about 9 min left");
        assert_eq!(left(800, 900), "about 60 s left");
        assert_eq!(left(0, 10), "about 1.6 hours left");
        assert_eq!(left(800, 801), "measuring the pace");
    }
}
