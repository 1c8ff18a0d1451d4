//! Finds the fields of its record that `process` can read, so that the others are never built.

/// `function` is the text of the lines that define `process`. Gives `None` unless its first parameter
/// only ever appears as `name.field`. A mention in a comment or a string can only make that fail, or
/// add a field, so the text needs no parsing.
pub fn fields_read(function: &str) -> Option<Vec<&str>> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let word = |text| str::split(text, |c| !is_word(c)).next().filter(|word| !word.is_empty());
    let parameters = function.trim_start().strip_prefix("function process(")?.trim_start();
    let name = word(parameters)?;
    // Every global name in the function is then a field of the record.
    if name == "_ENV" {
        return None;
    }
    let body = &parameters[name.len()..];
    // A second definition on the first line could be the one that counts.
    if body.lines().next().is_some_and(|line| line.contains("function")) {
        return None;
    }
    let mut fields = Vec::new();
    for (at, _) in body.match_indices(name) {
        let after = &body[at + name.len()..];
        // A digit before it may end a number, so only a letter makes it part of another name.
        let is_inside_a_name = body[..at].trim_end_matches(|c: char| c.is_ascii_digit()).ends_with(is_word);
        if !is_inside_a_name && !after.starts_with(is_word) {
            fields.push(word(after.strip_prefix('.')?)?);
        }
    }
    fields.sort_unstable();
    fields.dedup();
    Some(fields).filter(|fields| fields.len() <= 32)
}

/// Where [`fields_read`] finds only fields, just a closure could keep the record past the call.
pub fn makes_no_closure(function: &str) -> bool {
    function.matches("function").count() == 1
}

#[cfg(test)]
mod tests {
    use super::fields_read;

    #[test]
    fn only_named_fields_are_read() {
        let function = "function process(e, ctx)\n  local kind = e.kind:lower() .. e.user.id\n  return {e2 = 'x' ..e.page}\nend";
        assert_eq!(fields_read(function), Some(vec!["kind", "page", "user"]));
    }

    #[test]
    fn any_other_use_needs_the_whole_record() {
        for used in ["return e", "pairs(e)", "e['a']", "e .a", "e:len()", "e..'x'", "#e", "f{e}", "e.--\na"] {
            assert_eq!(fields_read(&format!("function process(e)\n{used}\nend")), None, "{used}");
        }
        assert_eq!(fields_read("function process(_ENV)\nreturn {a}\nend"), None);
        assert_eq!(fields_read("function process(...)\nend"), None);
        assert_eq!(fields_read("function process(e) end function process(x)\nreturn x end"), None);
    }
}
