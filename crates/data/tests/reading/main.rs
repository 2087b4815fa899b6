//! Files as people and their tools write them, each with the rows that it must give or the message that refuses it.

mod columns;
mod files;
mod formats;
mod joint;
mod labels;
mod limits;
mod properties;
mod to_answer;
mod tools;
mod types;
