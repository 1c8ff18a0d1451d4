//! Checks each stage by itself, and loads its script.

use super::Check;
use crate::config::plan::{self, Fold, Kind, Read, Script, Shape};
use crate::config::spec::{Lookup, Lua, Stage, Window};
use crate::config::text::mask;
use crate::config::text::read_text;
use crate::config::text::tree::Node;
use crate::model::json::Doc;
use crate::model::mistake::Mistake;
use crate::model::time::millis;

/// A late record may update every window that it is in, all in one commit.
const MAX_OVERLAP: i64 = 10_000;

impl Check<'_> {
    pub(super) fn stage(&mut self, stage: &Stage, at: &Node) -> Option<Kind> {
        self.exactly_one(at, &["lua", "lookup", "window"])?;
        let keyed = stage.key_by.is_some();
        let misplaced = [
            (
                "key_by",
                keyed && stage.lookup.is_some(),
                "a lookup keeps no state, so it takes no `key_by`".into(),
            ),
            ("time", stage.time.is_some() && stage.lookup.is_some(), "a lookup has no use for `time`".into()),
            ("repartition", stage.repartition.is_some() && !keyed, "`repartition` needs `key_by`".into()),
            (
                "state_ttl",
                stage.state_ttl.is_some() && !(keyed && stage.lua.is_some()),
                "`state_ttl` is for a `lua` stage with `key_by`".into(),
            ),
            (
                "window",
                stage.window.is_some() && !keyed,
                Mistake::new("a window needs `key_by`")
                    .hint("for one window over everything, write key_by: all"),
            ),
        ];
        for (key, _, why) in misplaced.into_iter().filter(|(_, wrong, _)| *wrong && !at.pruned) {
            self.report.blame(at.at(key), why);
        }
        if let Some(lua) = &stage.lua {
            let script = self.script(lua, &["process"], at.at("lua"))?;
            Some(Kind::Lua {
                script,
                clock: stage.time.unwrap_or_default(),
                state_ttl: stage.state_ttl.map(|ttl| ttl.0),
            })
        } else if let Some(lookup) = &stage.lookup {
            self.lookup(lookup, at.at("lookup")).map(Kind::Lookup)
        } else {
            self.window(stage.window.as_ref()?, at.at("window")).map(Kind::Window)
        }
    }

    fn lookup(&mut self, lookup: &Lookup, at: &Node) -> Option<plan::Lookup> {
        self.exactly_one(at, &["get", "hgetall", "hget", "sismember", "table"])?;
        if let Some(table) = &lookup.table {
            return self.sql_lookup(lookup, table, at);
        }
        self.refuse_keys(at, &["sql", "match", "columns"], "a lookup in a SQL `table`");
        let (read, key, argument) = (lookup.get.as_ref().map(|key| (Read::Get, key, None)))
            .or(lookup.hgetall.as_ref().map(|key| (Read::Hgetall, key, None)))
            .or(lookup.hget.as_ref().map(|hget| (Read::Hget, &hget.key, Some(&hget.field))))
            .or(lookup.sismember.as_ref().map(|set| (Read::Sismember, &set.key, Some(&set.member))))?;
        let connection = self.connection(lookup.redis, at)?;
        Some(plan::Lookup {
            kind: plan::LookupPlan::Redis { connection, read },
            query: [key].into_iter().chain(argument).cloned().collect(),
            spec: lookup.clone().into(),
        })
    }

    fn window(&mut self, window: &Window, at: &Node) -> Option<plan::Window> {
        let has_shape = self.exactly_one(at, &["tumbling", "sliding", "session"]);
        self.exactly_one(at, &["aggregate", "lua"]).and(has_shape)?;
        let sliding = window.sliding.as_ref().map(|sliding| (sliding.size, sliding.step));
        let shape = match sliding.or(window.tumbling.map(|size| (size, size))) {
            Some((size, step)) => Shape::Sliding { size: millis(size.0), step: millis(step.0) },
            None => Shape::Session { gap: millis(window.session?.0) },
        };
        match shape {
            Shape::Sliding { size, step } if step > size => {
                self.report.blame(
                    at.at("sliding"),
                    "`step` is longer than `size`, so some records would be in no window",
                );
            }
            Shape::Sliding { size, step } if size / step > MAX_OVERLAP => {
                self.report.blame(
                    at.at("sliding"),
                    Mistake::new(format!("a record would be in over {MAX_OVERLAP} windows"))
                        .hint("take a longer `step`"),
                );
            }
            Shape::Session { .. } if window.timezone.is_some() => {
                self.report.blame(
                    at.at("timezone"),
                    "sessions are not aligned to a clock, so they take no `timezone`",
                );
            }
            _ => {}
        }
        let fold = match (&window.aggregate, &window.lua) {
            (Some(fields), _) => {
                for name in
                    fields.keys().filter(|name| ["key", "start", "end", "final"].contains(&name.as_str()))
                {
                    self.report.blame(
                        at.at("aggregate").at(name),
                        Mistake::new(format!("every result already has `{name}`"))
                            .hint("choose another name"),
                    );
                }
                Fold::Builtin(fields.clone().into_iter().collect())
            }
            (None, lua) => {
                let needs: &[_] = if window.tumbling.is_some() { &["add"] } else { &["add", "merge"] };
                Fold::Lua(self.script(lua.as_ref()?, needs, at.at("lua"))?)
            }
        };
        Some(plan::Window {
            shape,
            zone: window.timezone.clone().map(|zone| zone.0),
            lateness: millis(window.allowed_lateness.0),
            emit_every: window.emit_every.map(|every| millis(every.0)),
            fold,
        })
    }

    fn script(&mut self, lua: &Lua, needs: &'static [&'static str], at: &Node) -> Option<Script> {
        self.exactly_one(at, &["file", "source"])?;
        let secrets = at.get("params").map(mask::secrets_under).unwrap_or_default();
        let (at, label, code, folder) = if let Some(file) = &lua.file {
            let at = at.at("file");
            self.files.push(file.0.clone());
            let code = read_text(&file.0, 16 << 20).map_err(|why| self.report.blame(at, why)).ok()?;
            (at, file.0.file_name()?.to_string_lossy().into_owned(), code, file.0.parent()?.to_path_buf())
        } else {
            let at = at.at("source");
            let (line, first) = self.report.position(&at.place);
            if first == Some('>') {
                self.report.blame(
                    at,
                    Mistake::new(
                        "a folded `>` block joins Lua's lines, so a comment swallows the code after it",
                    )
                    .hint("write `source: |`"),
                );
                return None;
            }
            let padding = "\n".repeat(line - usize::from(first != Some('|')));
            let file = std::path::Path::new(self.report.layer_name(at.place.layer)).file_name()?;
            let folder = self.report.folder(at.place.layer).to_path_buf();
            (at, file.to_string_lossy().into_owned(), padding + lua.source.as_ref()?, folder)
        };
        let mut params = Doc::default();
        let map = params.begin_map();
        for (name, value) in &lua.params {
            params.key(name.as_bytes());
            params.value(value.0.root());
        }
        params.end(map);
        let script = Script { label, code, folder, params, secrets, memory: lua.memory.0, needs };
        if let Err(fault) = (self.checkers.script)(&script) {
            match (fault.line, &lua.file) {
                (Some(line), Some(file)) => {
                    let layer = self.report.add_layer(file.to_string(), script.code.clone(), Some(&file.0));
                    self.report.at_line(layer, line, fault.message);
                }
                (Some(line), None) => self.report.at_line(at.place.layer, line, fault.message),
                (None, _) => self.report.blame(at, fault.message),
            }
        }
        Some(script)
    }
}
