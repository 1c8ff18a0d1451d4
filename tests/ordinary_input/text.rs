//! Text that was cut in the middle of a character.

use super::*;

#[test]
fn half_of_a_surrogate_pair_is_the_replacement_character_in_a_template() {
    for (escaped, text) in [
        (r"cut \ud83d", "cut \u{fffd}"),
        (r"\ude00 cut", "\u{fffd} cut"),
        (r"\ud83d and on", "\u{fffd} and on"),
        (r"\ud83d\u0041", "\u{fffd}A"),
        (r"\ud83d\ud83d\ude00", "\u{fffd}😀"),
        (r"\ude00\ud83d", "\u{fffd}\u{fffd}"),
    ] {
        assert_eq!(written(&reading("", "{{ s }}"), &format!(r#"{{"id":1,"s":"{escaped}"}}"#)), [text]);
    }
}

#[test]
fn half_of_a_surrogate_pair_is_the_replacement_character_in_a_script() {
    let pipeline = scripted("return {s = e.s, last = utf8.codepoint(e.s, 5)}");

    assert_eq!(written(&pipeline, r#"{"s":"cut \ud83d"}"#), ["{\"last\":65533,\"s\":\"cut \u{fffd}\"}"]);
}

#[test]
fn half_of_a_surrogate_pair_in_a_field_that_is_not_used_does_no_harm() {
    assert_eq!(written(&reading("", "{{ id }}"), r#"{"\ud83d":"cut \ud83d","id":1}"#), ["1"]);
}

#[test]
fn an_escape_that_is_not_one_is_still_refused() {
    for event in [r#"{"s":"\ud83"}"#, r#"{"s":"\ud83d\uZZZZ"}"#, r#"{"s":"\q"}"#] {
        assert_mentions(&refusal(&reading("", "{{ s }}"), event), &["escape"]);
    }
}

#[test]
fn a_script_that_cuts_a_character_is_told_which_field() {
    for (result, field) in [("{s = cut}", "`s`"), ("{id = 1, user = {name = cut}}", "user.name`")] {
        let pipeline = scripted(&format!("local cut = e.s:sub(1, 3) return {result}"));

        assert_mentions(&refusal(&pipeline, r#"{"s":"ééé"}"#), &[field, "UTF-8"]);
    }
}
