//! Each kind of window against a naive model that keeps every record, on shuffled and late input.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Scenario, Step};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Sliding(i64, i64),
    Session(i64),
}

#[derive(Clone, Copy, Debug)]
struct Event {
    partition: i32,
    key: char,
    time: i64,
    value: i64,
}

#[derive(Clone, Debug)]
struct Case {
    kind: Kind,
    out_of_order: i64,
    lateness: i64,
    events: Vec<Event>,
}

/// A window's key, start and end.
type Span = (char, i64, i64);

fn result((key, start, end): Span, values: &[i64]) -> (String, Value) {
    let kinds: std::collections::BTreeSet<_> = values.iter().collect();
    let fields = json!({
        "key": key.to_string(), "start": start, "end": end, "final": true,
        "n": values.len(), "sum": values.iter().sum::<i64>(), "max": values.iter().max(), "kinds": kinds.len(),
    });
    ("out".into(), fields)
}

fn record(event: &Event) -> Value {
    json!({ "k": event.key.to_string(), "t": event.time, "v": event.value })
}

impl Case {
    /// The windows that an event joins at this watermark. Sessions that it bridges are merged.
    fn join(&self, open: &mut BTreeMap<Span, Vec<i64>>, event: &Event, watermark: i64) -> Vec<Span> {
        let is_live = |end: i64| end + self.lateness > watermark;
        match self.kind {
            Kind::Sliding(size, step) => {
                let starts = (event.time - size + 1..=event.time).filter(|start| start.rem_euclid(step) == 0);
                starts
                    .map(|start| (event.key, start, start + size))
                    .filter(|(.., end)| is_live(*end))
                    .collect()
            }
            Kind::Session(gap) => {
                let (mut merged, mut values) = ((event.key, event.time, event.time + gap), Vec::new());
                open.retain(|(key, start, end), old| {
                    let overlaps =
                        *key == event.key && is_live(*end) && *start < event.time + gap && event.time < *end;
                    if overlaps {
                        merged = (*key, merged.1.min(*start), merged.2.max(*end));
                        values.append(old);
                    }
                    !overlaps
                });
                is_live(merged.2).then(|| open.insert(merged, values)).map(|_| merged).into_iter().collect()
            }
        }
    }

    /// Every effect in order, where each partition's own watermark judges lateness and the lowest closes.
    fn expected(&self, partitions: usize) -> Vec<(String, Value)> {
        let (mut open, mut effects, mut watermarks) =
            (BTreeMap::new(), Vec::new(), vec![i64::MIN / 2; partitions]);
        let close = |open: &BTreeMap<Span, Vec<i64>>, from: i64, to: i64| {
            let mut due: Vec<_> = open.iter().filter(|((.., end), _)| from < *end && *end <= to).collect();
            due.sort_by_key(|((key, _, end), _)| (*end, *key));
            due.into_iter().map(|(span, values)| result(*span, values)).collect::<Vec<_>>()
        };
        let lowest = |watermarks: &[i64]| *watermarks.iter().min().unwrap();
        for event in &self.events {
            let (own, before) = (event.partition as usize % partitions, lowest(&watermarks));
            let joined = self.join(&mut open, event, watermarks[own]);
            effects.extend(joined.is_empty().then(|| ("w.late".into(), record(event))));
            for span in joined {
                open.entry(span).or_default().push(event.value);
                effects.extend((span.2 <= before).then(|| result(span, &open[&span])));
            }
            watermarks[own] = watermarks[own].max(event.time - self.out_of_order);
            effects.extend(close(&open, before, lowest(&watermarks)));
        }
        effects.extend(close(&open, lowest(&watermarks), i64::MAX));
        effects
    }

    fn stage(&self, repartition: bool) -> String {
        let kind = match self.kind {
            Kind::Sliding(size, step) if size == step => format!("tumbling: {size}ms"),
            Kind::Sliding(size, step) => format!("sliding: {{size: {size}ms, step: {step}ms}}"),
            Kind::Session(gap) => format!("session: {gap}ms"),
        };
        format!(
            "- {{name: w, key_by: '{{{{ k }}}}', repartition: {repartition}, window: {{{kind}, allowed_lateness: {}ms, \
             aggregate: {{n: count, sum: sum(v), max: max(v), kinds: distinct(v)}}}}}}",
            self.lateness
        )
    }

    fn actual(
        &self,
        stages: &str,
        partitions: i32,
        rekey: i32,
        send: fn(i32, Value) -> Step,
    ) -> Vec<(String, Value)> {
        let sends = self.events.iter().map(|event| send(event.partition % partitions, record(event)));
        let scenario = Scenario::new(&format!("{}ms", self.out_of_order), stages, &["w.late"])
            .partitions(partitions, rekey);
        scenario.run(&sends.chain([Step::Close]).collect::<Vec<_>>())
    }
}

fn case(kind: impl Strategy<Value = Kind>) -> impl Strategy<Value = Case> {
    // Time drifts forward, and each event lies up to 30 ms behind it.
    let events =
        prop::collection::vec((0..3, prop::char::range('a', 'c'), 0..8i64, 0..30i64, -3..4i64), 1..40)
            .prop_map(|drawn| {
                let event = |now: &mut i64, (partition, key, drift, behind, value)| {
                    *now += drift;
                    Some(Event { partition, key, time: *now - behind, value })
                };
                drawn.into_iter().scan(100, event).collect()
            });
    (kind, 0..12i64, prop_oneof![Just(0), 1..15i64], events)
        .prop_map(|(kind, out_of_order, lateness, events)| Case { kind, out_of_order, lateness, events })
}

fn any_kind() -> impl Strategy<Value = Kind> {
    prop_oneof![
        (1..20i64).prop_map(|size| Kind::Sliding(size, size)),
        (1..9i64, 1..20i64).prop_map(|(step, more)| Kind::Sliding(step + more, step)),
        (1..15i64).prop_map(Kind::Session),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn every_kind_of_window_gives_the_models_effects_in_order(case in case(any_kind())) {
        prop_assert_eq!(case.actual(&case.stage(false), 1, 1, Step::Send), case.expected(1));
    }

    #[test]
    fn batches_of_lookups_before_a_window_change_nothing(case in case(any_kind()), capacity in 1..20) {
        let lookup = |name| format!("- {{name: {name}, lookup: {{get: absent, into: x, capacity: {capacity}}}}}\n");
        let stages = lookup("first") + &lookup("second") + &case.stage(false);
        prop_assert_eq!(case.actual(&stages, 1, 1, Step::Queue), case.expected(1));
    }

    #[test]
    fn across_a_rekey_lateness_is_each_partitions_own(case in case(any_kind()), rekey in 1..4) {
        let sorted = |effects: Vec<(String, Value)>| {
            let mut lines: Vec<_> = effects.iter().map(|effect| format!("{effect:?}")).collect();
            lines.sort();
            lines
        };
        let actual = case.actual(&case.stage(true), 3, rekey, Step::Send);
        prop_assert_eq!(sorted(actual), sorted(case.expected(3)));
    }
}
