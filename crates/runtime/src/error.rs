//! The failures that a user can mend, and the exit status that each failure earns.

/// Why a bundle did not load, or a text got no prediction.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Bad arguments, recipe, data, checkpoint or bundle: what is wrong and where, and what to do next.
    #[error("{message}")]
    BadInput { message: String, help: String },
    /// A gate or a verification did not hold.
    #[error("{0}")]
    Rejected(String),
    /// Anything else, such as a fault of the runtime.
    #[error("{0}")]
    Failed(String),
}

/// The message becomes the whole cause chain.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match error.downcast() {
            Ok(Self::BadInput { help, .. }) => Self::BadInput { message, help },
            Ok(Self::Rejected(_)) => Self::Rejected(message),
            _ => Self::Failed(message),
        }
    }
}

pub fn bad_input(message: impl Into<String>, help: impl Into<String>) -> anyhow::Error {
    Error::BadInput { message: message.into(), help: help.into() }.into()
}

pub fn rejected(message: impl Into<String>) -> anyhow::Error {
    Error::Rejected(message.into()).into()
}

/// The process's exit status. Where several steps fail, the highest is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Exit {
    Done = 0,
    Rejected = 1,
    BadInput = 2,
    Other = 3,
}

impl Exit {
    pub fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(Error::BadInput { .. }) => Self::BadInput,
            Some(Error::Rejected(_)) => Self::Rejected,
            _ => Self::Other,
        }
    }
}

/// The cause chain on one line, then the remedy where there is one.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(Error::BadInput { help, .. }) => format!("{error:#}\nhelp: {help}"),
        _ => format!("{error:#}"),
    }
}

/// Turns a panic inside a dependency (a GPU driver, say) into an error, so that other work carries on.
pub fn contain_panic<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow::anyhow!("internal error: {}", text.unwrap_or("no message")))
    })
}

/// "did you mean ...", when one of `known` is close to `given`, and always the list.
pub fn suggest<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if known.is_empty() {
        return "there are none to choose from".into();
    }
    let nearest = known
        .iter()
        .map(|name| (strsim::jaro_winkler(given, name), name))
        .filter(|(similarity, _)| *similarity > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let all = known.join(", ");
    match nearest {
        Some((_, name)) => format!("did you mean `{name}`? The choices are: {all}"),
        None => format!("the choices are: {all}"),
    }
}
