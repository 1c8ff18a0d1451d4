//! A config as text: YAML, layers, variables, problems and masking. It knows no pipeline.

mod file;
mod keys;
pub mod layers;
mod libyaml;
pub mod mask;
mod problem;
mod suggest;
pub mod tree;
pub mod typed;
pub mod variables;
mod yaml;

pub use file::read_text;
pub use keys::SpecialKeys;
pub use problem::{Problems, Report};
pub use suggest::suggest;
