//! Collects what is wrong with a config, and shows it as a compiler would.

use std::fmt;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::mask;
use super::tree::{Node, Place};
use crate::model::mistake::Mistake;
use crate::model::secrets::Secrets;

/// One text that values come from: a file, a variable or a `--set`.
struct Layer {
    name: String,
    text: String,
    file: Option<PathBuf>,
}

struct Problem {
    layer: usize,
    byte: usize,
    mistake: Mistake,
}

#[derive(Default)]
pub struct Report {
    layers: Vec<Layer>,
    problems: Vec<Problem>,
    /// What no message may quote.
    pub secrets: Secrets,
}

impl Report {
    pub fn add_layer(&mut self, name: String, text: String, file: Option<&Path>) -> usize {
        self.layers.push(Layer { name, text, file: file.map(Path::to_path_buf) });
        self.layers.len() - 1
    }

    pub fn is_clean(&self) -> bool {
        self.problems.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.layers.iter().filter_map(|layer| layer.file.clone())
    }

    pub fn layer_name(&self, layer: usize) -> &str {
        &self.layers[layer].name
    }

    /// The folder that a layer's paths are relative to: its file's, else the pipeline's.
    pub fn folder(&self, layer: usize) -> &Path {
        let file = self.layers[layer].file.as_ref().or(self.layers[0].file.as_ref());
        file.and_then(|file| file.parent()).unwrap_or(Path::new(""))
    }

    /// A variable or a `--set` is pointed at as a whole.
    fn byte(&self, place: &Place) -> usize {
        if self.layers[place.layer].file.is_some() { place.byte } else { 0 }
    }

    /// A node's line, from 1, and the character that it starts with.
    pub fn position(&self, place: &Place) -> (usize, Option<char>) {
        let (before, rest) =
            self.layers[place.layer].text.split_at_checked(self.byte(place)).unwrap_or_default();
        (before.matches('\n').count() + 1, rest.chars().next())
    }

    pub fn at(&mut self, place: &Place, mistake: impl Into<Mistake>) {
        let Mistake { message, hint } = mistake.into();
        let hide = |text: String| self.secrets.hide_with_pieces(&text);
        let mistake = Mistake { message: hide(message), hint: hint.map(hide) };
        self.at_byte(place.layer, self.byte(place), mistake);
    }

    /// Reports a problem with a node, unless it may only follow from one already reported there.
    pub fn blame(&mut self, node: &Node, mistake: impl Into<Mistake>) {
        if !node.pruned {
            self.at(&node.place, mistake);
        }
    }

    pub fn at_line(&mut self, layer: usize, line: usize, message: String) {
        let mut lines = self.layers[layer].text.split_inclusive('\n');
        let before: usize = lines.by_ref().take(line.saturating_sub(1)).map(str::len).sum();
        let indent = lines.next().map_or(0, |line| line.trim_end().len() - line.trim().len());
        self.at_byte(layer, before + indent, Mistake::new(message));
    }

    pub fn at_byte(&mut self, layer: usize, byte: usize, mut mistake: Mistake) {
        mistake.message = mask::message(&mistake.message);
        // An anchor that is used twice would be reported twice.
        let is_same =
            |old: &Problem| (old.layer, old.byte, &old.mistake.message) == (layer, byte, &mistake.message);
        if !self.problems.iter().any(is_same) {
            self.problems.push(Problem { layer, byte, mistake });
        }
    }

    pub fn into_problems(mut self) -> Problems {
        self.problems.sort_by_key(|problem| (problem.layer, problem.byte));
        self.layers.iter_mut().for_each(|layer| layer.text = mask::text(&layer.text));
        Problems(self)
    }
}

/// Why a config was refused. Secrets are masked.
pub struct Problems(Report);

impl Problems {
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let show = |problem: &Problem| {
            let layer = &self.0.layers[problem.layer];
            let mut group =
                annotate_snippets::Group::with_title(Level::ERROR.primary_title(&problem.mistake.message));
            if !layer.text.is_empty() {
                let span = AnnotationKind::Primary.span(token(&layer.text, problem.byte));
                group = group.element(Snippet::source(&layer.text).path(&layer.name).annotation(span));
            }
            let hint = problem.mistake.hint.as_ref().map(|hint| Level::HELP.message(hint));
            renderer.render(&[group.elements(hint)])
        };
        self.0.problems.iter().map(show).collect::<Vec<_>>().join("\n\n")
    }
}

/// One line, for a log or the status.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.0.problems.iter().enumerate() {
            let layer = &self.0.layers[problem.layer];
            let line = layer.text.bytes().take(problem.byte).filter(|byte| *byte == b'\n').count() + 1;
            write!(f, "{}{}:{line}: {}", if index > 0 { " | " } else { "" }, layer.name, problem.mistake)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Problems {}

/// The word or quoted string that starts at `byte`, to underline.
fn token(text: &str, byte: usize) -> std::ops::Range<usize> {
    let start = (0..=byte.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0);
    let line = text[start..].lines().next().unwrap_or_default();
    let length = match line.chars().next() {
        Some(quote @ ('"' | '\'')) => line[1..].find(quote).map(|end| end + 2),
        Some('$') => line.find('}').map(|end| end + 1),
        _ => line.find([' ', ',', '}', ']']),
    };
    start..start + line[..length.unwrap_or(line.len())].trim_end_matches(':').len()
}
