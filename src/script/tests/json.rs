//! JSON must come back from Lua as it went in. `serde_json` is the independent judge.

use proptest::prelude::*;
use serde_json::Value;

use super::{process, try_process};
use crate::engine::script::Outcome;
use crate::model::json::Doc;
use crate::script::vm::Vm;
use crate::seeded;

fn call(vm: &mut Vm, doc: &Doc, state: &[u8]) -> Outcome {
    try_process(vm, doc, state).unwrap()
}

fn json() -> impl Strategy<Value = Value> {
    let text = || r#"(.|["\\\n\u{0}\u{1f}😀]){0,20}"#;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        "-?[1-9][0-9]{17,40}".prop_map(|digits| digits.parse().unwrap()),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 64, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::btree_map(text(), inner, 0..6).prop_map(|map| map.into_iter().collect()),
        ]
    })
}

/// Floats compare by value, since each library spells exponents its own way; all else by its digits.
fn canonical(value: &Value) -> String {
    match value {
        Value::Number(number) if number.to_string().contains(['.', 'e', 'E']) => {
            format!("{:?}", number.as_f64())
        }
        Value::Array(items) => format!("{:?}", items.iter().map(canonical).collect::<Vec<_>>()),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| format!("{key:?}={},", canonical(value)))
            .chain(["}".into()])
            .collect(),
        other => other.to_string(),
    }
}

fn read(doc: &Doc) -> String {
    canonical(&serde_json::from_slice(doc.text()).unwrap())
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_json_returns_from_lua_unharmed(value in json(), pretty: bool) {
        let record = serde_json::json!({ "v": value });
        let text = if pretty { format!("{record:#}") } else { record.to_string() };
        let outcome = call(&mut process("return event"), &Doc::parsed(text.as_bytes()).unwrap(), b"");
        let returned = &outcome.records()[0].doc;
        prop_assert_eq!(read(returned), canonical(&record));
        // The index that was built while writing leads to the same value as the text.
        prop_assert_eq!(read(&returned.root().get(b"v").unwrap().to_doc()), canonical(&value));
    }

    #[test]
    fn any_json_survives_as_state_under_an_integer_key(value in json(), key: i64) {
        let mut vm = process("local state = ctx.state; if state.by then return {v = state.by[event.key]} end state.by = {[event.key] = event.v}");
        let record = Doc::parsed(serde_json::json!({ "v": value, "key": key }).to_string().as_bytes()).unwrap();
        let stored = call(&mut vm, &record, b"").state;
        let outcome = call(&mut vm, &record, stored.text());
        prop_assert_eq!(read(&outcome.records()[0].doc), canonical(&serde_json::json!({ "v": value })));
        prop_assert_eq!(&outcome.state, &stored);
    }

    #[test]
    fn fuzzed_json_is_accepted_exactly_when_serde_accepts_it(
        value in json(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\"\\{}[],:0-.eEu d\n\0\xff"[..]), 0..3u8), 1..4),
    ) {
        let mut text = serde_json::json!([value, "\u{1}"]).to_string().into_bytes();
        for (at, byte, edit) in edits {
            let at = at.index(text.len());
            match edit {
                0 => text[at] = byte,
                1 => text.insert(at, byte),
                _ => drop(text.remove(at)),
            }
        }
        let (ours, theirs) = (Doc::parsed(&text), serde_json::from_slice::<Value>(&text));
        // `serde_json` refuses half of a surrogate pair, which stands for U+FFFD here.
        let has_half_a_pair = String::from_utf8_lossy(&text).contains("\\ud");
        prop_assert!(ours.is_ok() == theirs.is_ok() || has_half_a_pair && ours.is_ok(), "{}", String::from_utf8_lossy(&text));
        if let (Ok(doc), Ok(value)) = (ours, theirs) {
            let outcome = call(&mut process("return {event}"), &doc, b"");
            prop_assert_eq!(read(&outcome.records()[0].doc), canonical(&Value::from(vec![value])).replace("-0\\\"", "0\\\""));
        }
    }
}
