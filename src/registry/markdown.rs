//! The model card's Markdown.

use toolkit_store::log;

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().map(|item| format!("- {item}\n")).collect()
}

/// More backticks than stand together anywhere in `text`, and at least `least`.
pub fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

/// A user's text as a code span, in which Markdown and HTML do nothing.
pub fn code(text: &str) -> String {
    let text = log::inert(text).replace('\n', "\\n");
    let fence = fence(&text, 1);
    let padding = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}
