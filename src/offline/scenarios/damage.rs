//! Fuzzes what reads stored data. Damage must be refused; with its checksum mended, it must at least
//! not bring the process down.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use super::{Hash, START, Scenario, Step};
use crate::engine::{Engine, Work};
use crate::model::checkpoint::Rest;
use crate::model::headers::Headers;
use crate::model::outbox::{Outbox, Tag};
use crate::model::record::Fetched;
use crate::model::writes::{Letters, Part, Writes};
use crate::model::{Name, NextOffset, TaskId, WallTime, wire};

const STAGES: &str = "\
- {name: s, key_by: '{{ k }}', lua: {source: 'function process(e, ctx) ctx.state.e = e ctx:set_timer(\"x\", \"1s\") return e end function on_timer() end'}}
- {name: w, key_by: '{{ @key }}', window: {sliding: {size: 2d, step: 1d}, timezone: Europe/Berlin, aggregate: {a: sum(t), b: first(k), c: distinct(t), d: min(t)}}}
- {name: v, key_by: '{{ @key }}', from: s, window: {session: 1s, aggregate: {a: count}}}";

type Edits = Vec<(Index, u8, bool)>;

fn edits() -> impl Strategy<Value = Edits> {
    prop::collection::vec(
        (any::<Index>(), prop_oneof![any::<u8>(), Just(0xff), Just(0)], any::<bool>()),
        1..4,
    )
}

fn damaged(bytes: &[u8], edits: &Edits) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (at, byte, inserts) in edits {
        let at = at.index(bytes.len());
        if *inserts { drop(bytes.splice(at..at, [*byte; 9])) } else { bytes[at] = *byte }
    }
    bytes
}

/// Gives `bytes` the checksum that they would have after `prefix`.
fn resealed(prefix: &[u8], bytes: &[u8]) -> Vec<u8> {
    let mut sealed = [prefix, &bytes[..bytes.len() - 4]].concat();
    wire::seal(&mut sealed);
    sealed.split_off(prefix.len())
}

const HOME: Name = Name::fixed("main");

struct Sample {
    scenario: Scenario,
    state: Hash,
    outbox: Outbox,
}

fn sample() -> Sample {
    let scenario = Scenario::new("0s", STAGES, &["w"]);
    let record = json!({ "k": "a", "t": 5 });
    let (_, mut stored) = scenario.play(&[Step::Send(0, record.clone())], false);
    let mut sender = engine(&scenario, "events");
    for (offset, value) in [record.to_string(), "not JSON".into()].iter().enumerate() {
        sender.accept(&fetched(offset as i64, value.as_bytes())).unwrap();
    }
    let effects = sender.cut(Tag::default().next()).effects;
    let letters =
        Letters { added: effects.dead.into_iter().map(|(_, letter)| letter).collect(), replayed: Vec::new() };
    let mut outbox = Outbox { parts: effects.parts, ..Outbox::default() };
    outbox.parts.push(Part { target: HOME, writes: Writes::Letters(letters) });
    Sample { state: stored.remove(&task("p-s-rekey")).unwrap().1, scenario, outbox }
}

thread_local!(static SAMPLE: Sample = sample());

fn task(topic: &'static str) -> TaskId {
    TaskId { topic: Name::fixed(topic), partition: 0 }
}

fn engine(scenario: &Scenario, topic: &'static str) -> Engine {
    Engine::new(scenario.setup.clone(), task(topic), &scenario.partitions, WallTime(START)).unwrap()
}

fn fetched(offset: i64, value: &[u8]) -> Fetched<'_> {
    Fetched { offset, timestamp: Some(START), key: None, value: Some(value), headers: Headers::default() }
}

/// Works for a while, closing whatever is open, and gives how many dead letters that made.
fn exercise(mut engine: Engine) -> usize {
    engine.close();
    let _ = (0..200).find(|_| engine.stop().is_some() || matches!(engine.work(), Work::Idle));
    engine.cut(Tag::default()).effects.dead.len()
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn fuzzed_state_is_refused(entry: Index, edits in edits()) {
        SAMPLE.with(|Sample { scenario, state, .. }| {
            let (field, value) = state.iter().nth(entry.index(state.len())).unwrap();
            let (bad, mut engine) = (damaged(value, &edits), engine(scenario, "p-s-rekey"));
            assert_eq!(engine.restore(field, &bad).is_ok(), bad == *value);
            if engine.restore(field, &resealed(field, &bad)).is_ok() {
                state.iter().filter(|(other, _)| *other != field).for_each(|(field, value)| engine.restore(field, value).unwrap());
                engine.resume_at(NextOffset(0), Rest::Busy);
                exercise(engine);
            }
        });
    }

    #[test]
    fn a_fuzzed_rekey_record_is_a_dead_letter(edits in edits()) {
        SAMPLE.with(|Sample { scenario, outbox, .. }| {
            let Writes::Rekey(messages) = &outbox.parts[0].writes else { panic!("the first part is not re-keyed") };
            let good = messages[0].value.as_ref().unwrap();
            let bad = damaged(good, &edits);
            let dead = [bad.clone(), resealed(b"", &bad)].map(|value| {
                let mut engine = engine(scenario, "p-s-rekey");
                engine.accept(&fetched(0, &value)).unwrap();
                exercise(engine)
            });
            assert_eq!(dead[0], usize::from(bad != *good));
        });
    }

    #[test]
    fn a_fuzzed_outbox_is_refused(edits in edits()) {
        SAMPLE.with(|Sample { outbox, .. }| {
            let (good, decode) = (outbox.encode(), |bytes: &[u8]| Outbox::decode(bytes, wire::FORMAT, HOME));
            assert_eq!(decode(&good).unwrap().encode(), good);
            let bad = damaged(&good, &edits);
            assert_eq!(decode(&bad).is_ok(), bad == good);
            if let Ok(read) = decode(&resealed(b"", &bad)) {
                assert_eq!(decode(&read.encode()).unwrap().encode(), read.encode());
            }
        });
    }
}
