//! Finds a `from` that names an output which its script never emits to.

use crate::config::plan::{Kind, Node};
use crate::config::text::suggest;

/// One warning for each such output. A script whose outputs cannot be known gets none.
pub fn never_emitted(nodes: &[Node]) -> Vec<String> {
    let mut warnings = Vec::new();
    for node in nodes {
        let Kind::Lua { script, .. } = &node.kind else { continue };
        let Some(emitted) = named_outputs(&script.code) else { continue };
        for output in node.outputs[1..].iter().filter(|output| !emitted.contains(&output.name.as_str())) {
            warnings.push(format!(
                "`from: {stage}.{output}` will read nothing, since the script of stage {stage} never emits to `{output}`; {}",
                suggest(&output.name, emitted.iter().copied()),
                stage = node.name,
                output = output.name,
            ));
        }
    }
    warnings
}

/// The outputs that a script names, unless it computes one or may emit from other code.
fn named_outputs(code: &str) -> Option<Vec<&str>> {
    if ["require", "load", ".emit", ".delete", "ctx["].iter().any(|word| code.contains(word)) {
        return None;
    }
    let mut outputs = Vec::new();
    for (at, call) in code.match_indices(":emit").chain(code.match_indices(":delete")) {
        let Some(arguments) = code[at + call.len()..].trim_start().strip_prefix('(') else { continue };
        let Some(output) = second_argument(arguments)? else { continue };
        let name = output.strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])?;
        if name.contains(['"', '\'', '\\']) {
            return None;
        }
        outputs.push(name);
    }
    outputs.sort_unstable();
    outputs.dedup();
    Some(outputs)
}

/// `text` follows a call's opening bracket. Gives `None` if the call has no end.
fn second_argument(text: &str) -> Option<Option<&str>> {
    let (mut depth, mut quote, mut second) = (0, None, None);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => drop(characters.next()),
            (Some(open), _) => quote = quote.filter(|_| character != open),
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '{' | '[') => depth += 1,
            (None, ')') if depth == 0 => return Some(second.map(|start| text[start..at].trim())),
            (None, ')' | '}' | ']') => depth -= 1,
            (None, ',') if depth == 0 => second = second.or(Some(at + 1)),
            (None, _) => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::named_outputs;

    #[test]
    fn outputs_are_known_only_where_each_is_written_out() {
        let code =
            r#"ctx:emit({a = f(1, ")"), b = 2}, "hot") ctx:emit(e) ctx:delete(e, 'gone') ctx:emit{x = 1}"#;
        assert_eq!(named_outputs(code), Some(vec!["gone", "hot"]));
        for code in ["ctx:emit(e, e.kind)", "ctx:emit(e, 'a' .. 'b')", "require 'route'"] {
            assert_eq!(named_outputs(code), None, "{code}");
        }
    }
}
