//! Texts that must not be shown.

pub const STARS: &str = "********";

/// A shorter text would be found in too many places where it is not the secret.
const SHORTEST: usize = 4;

/// The longest first, so that one which holds another is hidden whole.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST && !["true", "false"].contains(&secret) {
            // As it stands inside JSON, which is how a script logs a table.
            let quoted = serde_json::Value::from(secret).to_string();
            self.0.extend([secret.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
            self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
            self.0.dedup();
        }
    }

    /// For an error, which may quote only the piece of a secret that it objects to.
    pub fn hide_with_pieces(&self, text: &str) -> String {
        let quoted = ['`', '\''].into_iter().flat_map(|quote| text.split(quote).skip(1).step_by(2));
        let pieces = quoted
            .filter(|piece| piece.len() >= SHORTEST && self.0.iter().any(|secret| secret.contains(piece)));
        pieces.fold(self.hide(text), |text, piece| text.replace(piece, STARS))
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, STARS))
    }
}
