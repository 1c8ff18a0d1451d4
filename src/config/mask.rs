//! Hides secrets in config text that is about to be shown.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::scalars::Either;

/// Whether a key's value must never be shown.
pub fn is_secret_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let secret = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "api_key",
        "apikey",
        "key.pem",
        "key_pem",
        "jaas",
        "oauthbearer.config",
    ];
    secret.iter().any(|word| key.contains(word)) && !key.ends_with("_file")
}

pub fn without_secrets<V: Serialize, S: Serializer>(
    map: &BTreeMap<String, V>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(map.iter().map(|(key, value)| {
        (key, if is_secret_key(key) { Either::One("********") } else { Either::Many(value) })
    }))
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
            values.into_iter().chain(url_passwords(line)).for_each(|range| bytes[range].fill(b'*'));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    };
    text.split_inclusive('\n').map(mask).collect()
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
