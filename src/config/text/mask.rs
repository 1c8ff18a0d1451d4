//! Keeps secrets out of whatever shows the config.
//!
//! Three things are secret. By type: a password, and the password in a URL. By origin: what a variable
//! or the command line puts into free text, where no type says what it is. And since the text of a file
//! that does not parse has neither, a value written out under a key like `password`.

use std::ops::Range;

use super::keys::SpecialKeys;
use super::tree::{Node, Value};
use crate::model::secrets::{STARS, Secrets};

/// Whether an assignment from outside the file must be shown without its value.
pub fn may_hold_a_secret(path: &str, value: &str, keys: &SpecialKeys) -> bool {
    let is_structured = value.starts_with(['[', '{']) && keys.free_text.iter().any(|key| value.contains(key));
    is_structured || path.split('.').any(|step| keys.is_free_text(&step.to_lowercase()))
}

/// The secret parts of a scalar in free text. `is_named_secret` is what the keys above it say.
fn secret_parts(node: &Node, is_named_secret: bool) -> Vec<Range<usize>> {
    let text = node.text().unwrap_or_default();
    let mut parts: Vec<_> = node.outside.iter().cloned().chain(url_passwords(text)).collect();
    parts.extend(is_named_secret.then_some(0..text.len()));
    parts.retain(|part| !part.is_empty());
    parts.sort_by_key(|part| part.start);
    parts
}

/// The secrets in a piece of free text, such as a script's `params`.
pub fn secrets_under(node: &Node) -> Secrets {
    let mut secrets = Secrets::default();
    collect(node, false, &mut secrets);
    secrets
}

/// The secrets in all the free text of a config.
pub fn secrets_in(tree: &Node, keys: &SpecialKeys) -> Secrets {
    let mut secrets = Secrets::default();
    find_free_text(tree, keys, &mut secrets);
    secrets
}

fn find_free_text(node: &Node, keys: &SpecialKeys, secrets: &mut Secrets) {
    node.items().iter().for_each(|item| find_free_text(item, keys, secrets));
    for entry in node.entries() {
        if keys.is_free_text(&entry.key) {
            collect(&entry.node, false, secrets);
        } else {
            find_free_text(&entry.node, keys, secrets);
        }
    }
}

/// `node` is free text.
fn collect(node: &Node, is_named_secret: bool, secrets: &mut Secrets) {
    match &node.value {
        Value::Scalar { text, .. } => {
            secret_parts(node, is_named_secret).into_iter().for_each(|part| secrets.add(&text[part]));
        }
        Value::List(items) => items.iter().for_each(|item| collect(item, is_named_secret, secrets)),
        Value::Map(entries) => {
            for entry in entries {
                collect(&entry.node, is_named_secret || is_secret_key(&entry.key), secrets);
            }
        }
        Value::Null => {}
    }
}

/// Hides the secrets in `printed`, which is `tree` after it was typed and given its defaults.
pub fn hide_in_print(printed: &mut serde_yaml::Value, tree: &Node, keys: &SpecialKeys) {
    hide(printed, tree, keys, false, false);
}

fn hide(
    printed: &mut serde_yaml::Value,
    node: &Node,
    keys: &SpecialKeys,
    is_free: bool,
    is_named_secret: bool,
) {
    match &node.value {
        Value::Scalar { text, .. } if is_free => {
            let parts = secret_parts(node, is_named_secret);
            if !parts.is_empty() {
                *printed = with_stars(text, &parts).into();
            }
        }
        Value::List(items) => {
            for (printed, item) in printed.as_sequence_mut().into_iter().flatten().zip(items) {
                hide(printed, item, keys, is_free, is_named_secret);
            }
        }
        Value::Map(entries) => {
            for entry in entries {
                let Some(printed) = printed.get_mut(&entry.key) else { continue };
                let is_named_secret = is_free && (is_named_secret || is_secret_key(&entry.key));
                hide(printed, &entry.node, keys, is_free || keys.is_free_text(&entry.key), is_named_secret);
            }
        }
        Value::Scalar { .. } | Value::Null => {}
    }
}

/// `parts` are sorted by their starts, and may overlap.
fn with_stars(text: &str, parts: &[Range<usize>]) -> String {
    let (mut shown, mut end) = (String::new(), 0);
    for part in parts {
        if part.start >= end {
            shown.extend([&text[end..part.start], STARS]);
        }
        end = end.max(part.end);
    }
    shown + &text[end..]
}

/// Whether a key says that its value is a secret.
pub fn is_secret_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let secret = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "authorization",
        "credential",
        "api_key",
        "apikey",
        "key.pem",
        "key_pem",
        "jaas",
        "oauthbearer.config",
    ];
    secret.iter().any(|word| key.contains(word)) && !key.ends_with("_file")
}

/// Replaces secrets with as many bytes of `*`, so that positions in the text still hold.
pub fn text(text: &str) -> String {
    let mut block_indent = None;
    let mask = |line: &str| {
        let indent = line.len() - line.trim_start().len();
        let mut bytes = line.as_bytes().to_vec();
        // The lines under a secret key are the rest of its value.
        if block_indent.is_some_and(|key_indent| indent > key_indent) {
            bytes[indent..line.trim_end().len().max(indent)].fill(b'*');
        } else {
            let values: Vec<_> = secret_values(line).collect();
            block_indent = values.iter().any(|value| value.end >= line.trim_end().len()).then_some(indent);
            values
                .into_iter()
                .chain(url_passwords(line))
                .chain(defaults(line))
                .for_each(|range| bytes[range].fill(b'*'));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    };
    text.split_inclusive('\n').map(mask).collect()
}

/// Finds the `x` of `${NAME:-x}`, which stands for whatever the variable would hold.
fn defaults(line: &str) -> impl Iterator<Item = Range<usize>> {
    line.match_indices("${").filter_map(|(at, _)| {
        let end = at + line[at..].find('}')?;
        Some(at + line[at..end].find(":-")? + 2..end)
    })
}

/// Finds `password: VALUE` and `password=VALUE`, however the key is mistyped around that word.
fn secret_values(line: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let line = line.trim_end();
    line.match_indices([':', '=']).filter_map(move |(at, _)| {
        let key = line[..at].trim_end_matches(['"', '\'', ' ']).rsplit([' ', '{', ',', '"', '\'']).next()?;
        let near_miss =
            strsim::damerau_levenshtein(key, "password") <= 2 || ["pass", "pwd", "pw", "auth"].contains(&key);
        if !is_secret_key(key) && !near_miss {
            return None;
        }
        let value = line[at + 1..].trim_start();
        let start = line.len() - value.len();
        let in_flow = line[..at].matches('{').count() > line[..at].matches('}').count();
        let bare = value.trim_start_matches(['"', '\'']);
        let only_a_variable = bare.strip_prefix("${").and_then(|rest| rest.split_once('}'));
        if only_a_variable
            .is_some_and(|(name, rest)| !name.contains(":-") && !rest.starts_with(char::is_alphanumeric))
        {
            return None;
        }
        // Where a value ends is only certain in the plainest case; otherwise hide the rest of the line.
        let plain = in_flow && bare.len() == value.len() && !value.contains('$');
        Some(start..start + value.find([',', '}']).filter(|_| plain).unwrap_or(value.len()))
    })
}

/// Hides the passwords of URLs in a message that quotes a value.
pub fn message(message: &str) -> String {
    let mut bytes = message.as_bytes().to_vec();
    url_passwords(message).for_each(|range| bytes[range].fill(b'*'));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn url_passwords(line: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    // A URL that has lost its scheme still has its password.
    line.match_indices("://").chain(line.match_indices("url")).filter_map(move |(at, mark)| {
        let start = at
            + 3
            + usize::from(mark == "url" && !line.contains("://") && line[at + 3..].starts_with([':', '=']));
        if mark == "url" && start == at + 3 {
            return None;
        }
        let end = start + line[start..].rfind('@')?;
        Some(line[start..end].find(':').map_or(start, |colon| start + colon + 1)..end)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_are_hidden_and_lengths_kept() {
        for line in [
            "password: hunter2",
            "  a: {url: 'redis://u:hunter2@host', x: 1}",
            "sasl: {password: hunter2, username: etl}",
            "{pasword: \"a,}hunter2\"}",
            "password: \"${PW:-hunter2}\"",
            "password: |\n  hunter2\n",
            "redis.main.password=hünter2 hunter2",
            "ssl.key.password: hunter2",
        ] {
            let masked = super::text(line);
            assert!(!masked.contains("nter2"), "{masked}");
            assert_eq!(masked.len(), line.len());
        }
    }

    #[test]
    fn a_variable_and_a_file_name_are_not_secrets() {
        for line in ["password: ${PW}", "password_file: /run/pw", "url: redis://host:6379"] {
            assert_eq!(super::text(line), line);
        }
    }
}
