//! Checks a window stage.

use super::Check;
use crate::config::plan::{self, Fold, Shape};
use crate::config::spec::{Emit, Length, Window};
use crate::config::text::tree::Node;
use crate::model::mistake::Mistake;
use crate::model::time::millis;

/// A late record may update every window that it is in, all in one commit.
const MAX_OVERLAP: i64 = 10_000;

const DAY: i64 = 86_400_000;
/// 1970 began on a Thursday.
const FIRST_MONDAY: i64 = 4 * DAY;

impl Check<'_> {
    pub(super) fn window(&mut self, window: &Window, at: &Node) -> Option<plan::Window> {
        let has_shape = self.exactly_one(at, &["tumbling", "sliding", "session"]);
        self.exactly_one(at, &["aggregate", "lua"]).and(has_shape)?;
        let sliding = window.sliding.as_ref().map(|sliding| (sliding.size, sliding.step));
        let lengths = sliding.or(window.tumbling.map(|size| (size, size)));
        let shape = match lengths {
            Some((size, step)) => {
                grid(size, step).map_err(|why| self.report.blame(at.at("sliding"), why)).ok()?
            }
            None => self.session(window, at)?,
        };
        let first_start = if matches!(lengths, Some((_, Length::Weeks(_)))) { FIRST_MONDAY } else { 0 };
        Some(plan::Window {
            shape,
            zone: window.timezone.clone().map(|zone| zone.0),
            offset: first_start + window.offset.map_or(0, |offset| offset.0),
            lateness: millis(window.allowed_lateness.0),
            emits_only_latest: window.emit == Emit::Latest,
            emits_empty: window.emit_empty,
            emit_every: window.emit_every.map(|every| millis(every.0)),
            fold: self.fold(window, at)?,
        })
    }

    fn session(&mut self, window: &Window, at: &Node) -> Option<Shape> {
        for key in ["timezone", "offset"]
            .into_iter()
            .filter(|key| at.get(key).is_some_and(|given| given.text().is_some()))
        {
            self.report
                .blame(at.at(key), format!("sessions are not aligned to a clock, so they take no `{key}`"));
        }
        for (key, is_set) in [("emit", window.emit == Emit::Latest), ("emit_empty", window.emit_empty)] {
            if is_set {
                self.report.blame(at.at(key), format!("`{key}` is for tumbling and sliding windows"));
            }
        }
        Some(Shape::Session { gap: millis(window.session?.0) })
    }

    fn fold(&mut self, window: &Window, at: &Node) -> Option<Fold> {
        let Some(fields) = &window.aggregate else {
            let needs: &[_] = if window.tumbling.is_some() { &["add"] } else { &["add", "merge"] };
            return self.script(window.lua.as_ref()?, needs, at.at("lua")).map(Fold::Lua);
        };
        for name in fields.keys().filter(|name| ["key", "start", "end", "final"].contains(&name.as_str())) {
            self.report.blame(
                at.at("aggregate").at(name),
                Mistake::new(format!("every result already has `{name}`")).hint("choose another name"),
            );
        }
        Some(Fold::Builtin(fields.clone().into_iter().collect()))
    }
}

fn grid(size: Length, step: Length) -> Result<Shape, Mistake> {
    let in_ms = |length| match length {
        Length::Fixed(period) => Ok(millis(period.0)),
        Length::Weeks(weeks) => Ok(7 * DAY * i64::from(weeks)),
        Length::Months(_) => Err(Mistake::new(
            "months differ in length, so `size` and `step` must both be in months, or neither",
        )
        .hint("for a month that slides each day, write size: 30d")),
    };
    let (size, step, in_months) = match (size, step) {
        (Length::Months(size), Length::Months(step)) => (size.into(), step.into(), true),
        _ => (in_ms(size)?, in_ms(step)?, false),
    };
    if step > size {
        return Err("`step` is longer than `size`, so some records would be in no window".into());
    }
    if size / step > MAX_OVERLAP {
        return Err(Mistake::new(format!("a record would be in over {MAX_OVERLAP} windows"))
            .hint("take a longer `step`"));
    }
    Ok(if in_months { Shape::Months { size, step } } else { Shape::Sliding { size, step } })
}
