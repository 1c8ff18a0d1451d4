//! Checks each source by itself.

use super::Check;
use crate::config::plan::{self, Kind};
use crate::config::spec::{Envelope, Source, Unit};
use crate::config::text::tree::Node;
use crate::model::mistake::Mistake;
use crate::model::time;

impl Check<'_> {
    pub(super) fn source(&mut self, source: &Source, at: &Node) -> Option<Kind> {
        if !at.pruned {
            self.exactly_one(at, &["topic", "topic_pattern"]);
        }
        let is_debezium = source.envelope == Envelope::Debezium;
        if source.split.is_some() && !source.format.has_fields() {
            let mistake = Mistake::new("`split` is for JSON, Avro and Protobuf");
            self.report.blame(at.at("split"), mistake.hint("remove it, or change `format`"));
        } else if source.split.is_some() && is_debezium {
            let mistake = Mistake::new("a change event is one row, and cannot be split");
            self.report.blame(at.at("split"), mistake.hint("emit its items from a lua stage"));
        }
        if source.on_truncate.is_some() && !is_debezium && !at.pruned {
            self.report.blame(at.at("on_truncate"), "`on_truncate` is for `envelope: debezium`");
        }
        self.event_time(source, at);
        // A key that could not be read is gone, and the others would seem to contradict its default.
        let decoding = (!at.pruned).then(|| self.decoding(source.into(), at))??;
        Some(Kind::Source(plan::Source { spec: source.clone(), decoding }.into()))
    }

    fn event_time(&mut self, source: &Source, at: &Node) {
        let Some(spec) = &source.event_time else { return };
        let Some(pattern) = &spec.format else { return };
        let at = at.at("event_time").at("format");
        if spec.field.is_none() {
            self.report.blame(at, "`format` needs `field`, the field that holds the time");
        } else if spec.unit != Unit::Auto {
            self.report
                .blame(at, Mistake::new("`format` and `unit` exclude each other").hint("keep one of them"));
        } else if let Err(why) = time::check_pattern(&pattern.0, spec.timezone.as_ref().map(|zone| &zone.0)) {
            self.report.blame(
                at,
                Mistake::new(format!("this format cannot give a time: {why}"))
                    .hint("write it like %d/%m/%Y %H:%M, and add `timezone` unless it has %z"),
            );
        }
    }
}
