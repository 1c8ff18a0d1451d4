//! Checks each source by itself.

use super::Check;
use crate::config::spec::{Envelope, Source, Unit};
use crate::config::text::tree::Node;
use crate::model::mistake::Mistake;
use crate::model::time;

impl Check<'_> {
    pub(super) fn source(&mut self, source: &Source, at: &Node) {
        for (key, is_given) in
            [("envelope", source.envelope != Envelope::None), ("split", source.split.is_some())]
        {
            if is_given && !source.format.is_json() {
                self.report.blame(
                    at.at(key),
                    Mistake::new(format!("`{key}` is for JSON")).hint("remove it, or change `format`"),
                );
            }
        }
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
