//! Settings that are one of a few words.

/// An enum of plain words, spelled the same in a recipe, in JSON and in messages.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, schemars::JsonSchema, clap::ValueEnum)]
        pub enum $name { $(#[serde(rename = $word)] #[value(name = $word)] $variant),+ }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

pub(crate) use words;

words!(Kind { Classify = "classify", Extract = "extract" });
words!(Form { Json = "json", Table = "table", Conll = "conll", Lines = "lines" });
words!(Offsets { CodePoints = "codepoints", Utf16 = "utf16", Bytes = "bytes" });
