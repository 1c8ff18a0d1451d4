//! The keys of a config whose values are read or shown in a way of their own.

pub struct SpecialKeys {
    /// The keys under which everything is free text: no type says which parts are secret.
    pub free_text: &'static [&'static str],
    /// A key, and the key inside it whose value is code. No variable is expanded there.
    pub code: [&'static str; 2],
    /// The path of the map whose keys have dots of their own, ending in a dot.
    pub dotted_map: &'static str,
}

impl SpecialKeys {
    pub fn is_free_text(&self, key: &str) -> bool {
        self.free_text.contains(&key)
    }
}
