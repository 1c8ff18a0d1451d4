//! The C functions that Lua calls: `ctx`, `etl.json`, the tables, and the body of each call.
//!
//! Any Lua call here may `longjmp` out, so these frames own nothing: what must be owned lives in
//! [`Shared`]. Each function requires a state that [`super::vm::Vm`] made, running a protected call.

use std::ffi::{CString, c_int};
use std::ptr::NonNull;
use std::sync::Arc;

use mlua::ffi::*;

use super::convert::{Anchor, Encoder, Marks, Mode, Scratch, push, push_bytes, string_at};
use super::limit::Limit;
use super::pulse::Pulse;
use crate::engine::script::{
    Call, Function, MAX_EMITS, MAX_EMITTED_BYTES, MAX_STATE_BYTES, MAX_TIMERS, Outcome,
};
use crate::model::json::{Doc, Kind};
use crate::model::table::Table;
use crate::model::time::millis;
use crate::model::units::parse_duration;
use crate::model::{EventTime, Key};

/// Registry slots.
pub struct Slots {
    pub context: lua_Integer,
    pub params: lua_Integer,
    pub tables: lua_Integer,
    /// The table that `ctx.state` gave out in this call.
    pub state: lua_Integer,
}

/// What the C functions of one VM work on. The state's extra space points to it.
pub struct Shared {
    pub main: *mut lua_State,
    pub marks: Marks,
    pub slots: Slots,
    pub tables: Vec<Table>,
    pub pulse: Arc<Pulse>,
    pub limit: Limit,
    /// Set for the length of one call.
    pub call: Option<(NonNull<Call<'static>>, NonNull<Outcome>)>,
    /// The script's file and line at the last error.
    pub place: Option<String>,
    /// The size of the heap from which the collector is to save memory, not time. `None` once it does.
    pub thrifty_from_kib: Option<usize>,
    pub projection: Option<Projection>,
    pub kept: Kept,
}

/// The only fields of its record that this very `process` function reads.
pub struct Projection {
    pub function: Anchor,
    pub fields: Vec<CString>,
    /// The slot of one table that serves for every record, where the function cannot keep it.
    pub reused: Option<lua_Integer>,
}

#[derive(Default)]
pub struct Kept {
    pub emitted_bytes: usize,
    /// Set when a call fails because its key's state is too large.
    pub is_key_full: bool,
    doc: Doc,
    buffer: Vec<u8>,
    scratch: Scratch,
    error: String,
    row: Option<(Arc<[u8]>, Arc<Doc>)>,
}

impl Anchor {
    pub const UNSET: Self = Self { slot: 0, address: std::ptr::null() };
}

/// The reference must not be held across a call that can run Lua code.
pub unsafe fn shared<'a>(lua: *mut lua_State) -> &'a mut Shared {
    unsafe { &mut **lua_getextraspace(lua).cast::<*mut Shared>() }
}

unsafe fn current<'a>(lua: *mut lua_State) -> (&'a Call<'a>, &'a mut Outcome) {
    unsafe {
        let Some((call, mut outcome)) = shared(lua).call else {
            raise(lua, "ctx works only during a call".into())
        };
        (call.as_ref(), outcome.as_mut())
    }
}

unsafe fn raise(lua: *mut lua_State, message: String) -> ! {
    unsafe {
        shared(lua).kept.error = message;
        push_bytes(lua, shared(lua).kept.error.as_bytes());
        lua_error(lua)
    }
}

unsafe fn or_raise<T>(lua: *mut lua_State, result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(message) => unsafe { raise(lua, message) },
    }
}

unsafe fn text_argument<'a>(lua: *mut lua_State, index: c_int) -> &'a [u8] {
    unsafe {
        luaL_checklstring(lua, index, std::ptr::null_mut());
        string_at(lua, index)
    }
}

unsafe fn push_doc(lua: *mut lua_State, doc: &Doc) {
    unsafe {
        let shared = shared(lua);
        push(lua, doc.root(), &shared.marks, Mode::Record, &mut shared.kept.buffer);
    }
}

/// Pushes as much of a record as the function on top of the stack can read.
unsafe fn push_record(lua: *mut lua_State, doc: &Doc) {
    unsafe {
        let Shared { projection, marks, kept, .. } = shared(lua);
        let applies = |projection: &&Projection| {
            projection.function.address == lua_topointer(lua, -1) && doc.root().kind() == Kind::Map
        };
        let Some(Projection { fields, reused, .. }) = projection.as_ref().filter(applies) else {
            return push_doc(lua, doc);
        };
        match reused {
            Some(slot) => drop(lua_rawgeti(lua, LUA_REGISTRYINDEX, *slot)),
            None => lua_createtable(lua, 0, fields.len() as c_int),
        }
        for name in fields {
            match doc.root().get(name.as_bytes()) {
                Some(value) => push(lua, value, marks, Mode::Record, &mut kept.buffer),
                None => lua_pushnil(lua),
            }
            lua_setfield(lua, -2, name.as_ptr());
        }
    }
}

/// Pushes stored state, or an empty table for none.
unsafe fn push_state(lua: *mut lua_State, stored: &[u8]) {
    unsafe {
        let Shared { kept, marks, .. } = shared(lua);
        if stored.is_empty() {
            return lua_createtable(lua, 0, 4);
        }
        or_raise(
            lua,
            kept.doc.parse_stored(stored).map_err(|error| format!("stored state is unreadable: {error}")),
        );
        push(lua, kept.doc.root(), marks, Mode::State, &mut kept.buffer);
    }
}

unsafe fn encode(
    lua: *mut lua_State,
    index: c_int,
    doc: &mut Doc,
    mode: Mode,
    what: &str,
) -> Result<(), String> {
    unsafe {
        let Shared { kept, marks, .. } = shared(lua);
        let max_bytes = if mode == Mode::State { MAX_STATE_BYTES } else { MAX_EMITTED_BYTES };
        let mut encoder = Encoder { lua, marks, mode, max_bytes, doc, scratch: &mut kept.scratch };
        encoder.encode(lua_absindex(lua, index)).map_err(|fault| {
            kept.is_key_full = mode == Mode::State && fault.is_too_large;
            fault.describe(what)
        })
    }
}

/// Adds the table at `index` to the call's records.
unsafe fn add_record(lua: *mut lua_State, index: c_int, output: &[u8], deletion: bool) {
    unsafe {
        let (call, outcome) = current(lua);
        let is_extra = !outcome.records().is_empty();
        if outcome.records().len() > call.allowance.emits {
            raise(lua, format!("one input may give at most {MAX_EMITS} records"));
        }
        let record = outcome.add();
        if !output.is_empty() {
            record.output.extend_from_slice(output);
        }
        record.deletion = deletion;
        let encoded = encode(lua, index, &mut record.doc, Mode::Record, "the record");
        let kept = &mut shared(lua).kept;
        kept.emitted_bytes += record.doc.text().len();
        let encoded = encoded.and_then(|()| match is_extra && kept.emitted_bytes > call.allowance.bytes {
            true => Err(format!("one input may give at most {}MiB of records", MAX_EMITTED_BYTES >> 20)),
            false => Ok(()),
        });
        or_raise(lua, encoded.inspect_err(|_| outcome.retract()));
    }
}

/// The body of a call: pushes the arguments, calls the script, and takes its results.
pub unsafe extern "C-unwind" fn run(lua: *mut lua_State) -> c_int {
    unsafe {
        match current(lua).0.function {
            Function::Process(doc) => {
                lua_getglobal(lua, c"process".as_ptr());
                push_record(lua, doc);
                call_with_context(lua, "process");
            }
            Function::OnTimer(name) => {
                if lua_getglobal(lua, c"on_timer".as_ptr()) != LUA_TFUNCTION {
                    raise(lua, "a timer is due, but the script has no function on_timer(name, ctx)".into());
                }
                push_bytes(lua, name);
                call_with_context(lua, "on_timer");
            }
            Function::Add(accumulators, doc) => {
                merge(lua, accumulators);
                push_doc(lua, doc);
                fold(lua, c"add", 2);
                or_raise(lua, encode(lua, 1, &mut current(lua).1.state, Mode::State, "the accumulator"));
            }
            Function::Finish(accumulators) => {
                merge(lua, accumulators);
                let has_finish = lua_getglobal(lua, c"finish".as_ptr()) == LUA_TFUNCTION;
                lua_settop(lua, 1);
                if has_finish {
                    fold(lua, c"finish", 1);
                }
                add_record(lua, 1, b"", false);
                if current(lua).1.records()[0].doc.root().kind() != Kind::Map {
                    raise(lua, "a window's final table must have named fields, not list items".into());
                }
            }
        }
    }
    0
}

unsafe fn call_with_context(lua: *mut lua_State, name: &str) {
    unsafe {
        lua_rawgeti(lua, LUA_REGISTRYINDEX, shared(lua).slots.context);
        lua_call(lua, 2, 1);
        match lua_type(lua, 1) {
            LUA_TTABLE => add_record(lua, 1, b"", false),
            // A record that is the JSON `null` arrives as `etl.null`, and may be returned so.
            LUA_TLIGHTUSERDATA => add_record(lua, 1, b"", false),
            LUA_TNIL => {}
            other => {
                let found = std::ffi::CStr::from_ptr(lua_typename(lua, other)).to_str().unwrap_or_default();
                raise(
                    lua,
                    format!("{name} returned a {found}; return a table to pass it on, or nil to drop it"),
                );
            }
        }
        let outcome = current(lua).1;
        if outcome.state_touched {
            lua_rawgeti(lua, LUA_REGISTRYINDEX, shared(lua).slots.state);
            or_raise(lua, encode(lua, -1, &mut outcome.state, Mode::State, "ctx.state"));
            if outcome.state.text() == b"{}" {
                outcome.state.clear();
            }
        }
    }
}

/// Leaves the merge of the accumulators at index 1.
unsafe fn merge(lua: *mut lua_State, accumulators: &[&[u8]]) {
    unsafe {
        push_state(lua, accumulators.first().copied().unwrap_or_default());
        for other in accumulators.iter().skip(1) {
            push_state(lua, other);
            fold(lua, c"merge", 2);
        }
    }
}

/// Calls a global on the whole stack. A table that it returns replaces the accumulator at index 1.
unsafe fn fold(lua: *mut lua_State, name: &std::ffi::CStr, arguments: c_int) {
    unsafe {
        lua_getglobal(lua, name.as_ptr());
        (1..=arguments).for_each(|index| lua_pushvalue(lua, index));
        lua_call(lua, arguments, 1);
        match lua_type(lua, -1) {
            LUA_TTABLE => lua_replace(lua, 1),
            LUA_TNIL => {}
            _ => raise(lua, format!("{} must return a table, or nothing", name.to_str().unwrap_or_default())),
        }
        lua_settop(lua, 1);
    }
}

unsafe fn require_key<'a>(lua: *mut lua_State, what: &str) -> &'a [u8] {
    unsafe {
        or_raise(lua, current(lua).0.state.ok_or_else(|| format!("{what} needs a keyed stage; add `key_by`")))
    }
}

pub unsafe extern "C-unwind" fn context_get(lua: *mut lua_State) -> c_int {
    unsafe {
        let (call, outcome) = current(lua);
        let (meta, slots) = (call.meta, &shared(lua).slots);
        match text_argument(lua, 2) {
            b"state" if outcome.state_touched => drop(lua_rawgeti(lua, LUA_REGISTRYINDEX, slots.state)),
            b"state" => {
                push_state(lua, require_key(lua, "ctx.state"));
                keep_state(lua);
            }
            b"key" => meta.key.as_ref().map_or_else(|| lua_pushnil(lua), |key| push_bytes(lua, key)),
            b"time" => lua_pushinteger(lua, call.time.0),
            b"now" => lua_pushinteger(lua, call.now.0),
            b"watermark" if call.watermark > EventTime::DAWN => lua_pushinteger(lua, call.watermark.0),
            b"from" if !call.from.is_empty() => push_bytes(lua, call.from.as_bytes()),
            b"topic" if meta.origin.offset.is_some() => push_bytes(lua, meta.origin.task.topic.as_bytes()),
            b"partition" if meta.origin.offset.is_some() => {
                lua_pushinteger(lua, meta.origin.task.partition.into())
            }
            b"offset" => {
                meta.origin.offset.map_or_else(|| lua_pushnil(lua), |offset| lua_pushinteger(lua, offset))
            }
            b"headers" => {
                lua_newtable(lua);
                for (name, value) in meta.headers.iter() {
                    push_bytes(lua, name);
                    push_bytes(lua, value);
                    lua_rawset(lua, -3);
                }
            }
            b"params" => drop(lua_rawgeti(lua, LUA_REGISTRYINDEX, slots.params)),
            b"tables" => drop(lua_rawgeti(lua, LUA_REGISTRYINDEX, slots.tables)),
            b"emit" => lua_pushcfunction(lua, emit::<false>),
            b"delete" => lua_pushcfunction(lua, emit::<true>),
            b"set_timer" => lua_pushcfunction(lua, timer::<true>),
            b"cancel_timer" => lua_pushcfunction(lua, timer::<false>),
            _ => lua_pushnil(lua),
        }
    }
    1
}

/// Makes the table on top of the stack the call's state.
unsafe fn keep_state(lua: *mut lua_State) {
    unsafe {
        lua_pushvalue(lua, -1);
        lua_rawseti(lua, LUA_REGISTRYINDEX, shared(lua).slots.state);
        current(lua).1.state_touched = true;
    }
}

pub unsafe extern "C-unwind" fn context_set(lua: *mut lua_State) -> c_int {
    unsafe {
        if text_argument(lua, 2) != b"state" {
            raise(lua, "ctx is read-only, apart from ctx.state".into());
        }
        require_key(lua, "ctx.state");
        match lua_type(lua, 3) {
            LUA_TNIL => lua_newtable(lua),
            LUA_TTABLE => {}
            _ => raise(lua, "ctx.state must be a table, or nil to forget it".into()),
        }
        keep_state(lua);
    }
    0
}

unsafe fn check_method(lua: *mut lua_State) {
    unsafe {
        if lua_type(lua, 1) != LUA_TUSERDATA {
            raise(lua, "call the functions of ctx with a colon, as in ctx:emit(record)".into());
        }
    }
}

unsafe extern "C-unwind" fn emit<const DELETION: bool>(lua: *mut lua_State) -> c_int {
    unsafe {
        check_method(lua);
        luaL_checktype(lua, 2, LUA_TTABLE);
        let output = if lua_isnoneornil(lua, 3) != 0 { b"" } else { text_argument(lua, 3) };
        add_record(lua, 2, output, DELETION);
    }
    0
}

unsafe extern "C-unwind" fn timer<const SET: bool>(lua: *mut lua_State) -> c_int {
    unsafe {
        check_method(lua);
        require_key(lua, "a timer");
        let (name, (call, outcome)) = (text_argument(lua, 2), current(lua));
        if name.len() > 1024 || outcome.timers.len() >= 4 * MAX_TIMERS {
            raise(lua, format!("one key may have at most {MAX_TIMERS} timers, with names of up to 1KiB"));
        }
        let when = SET.then(|| match lua_type(lua, 3) {
            LUA_TNUMBER if lua_tonumber(lua, 3).is_finite() => {
                EventTime::checked(lua_tonumber(lua, 3).ceil() as i64)
            }
            LUA_TSTRING => parse_duration(&String::from_utf8_lossy(string_at(lua, 3)))
                .map_err(String::from)
                .and_then(|delay| EventTime::checked(call.time.0 + millis(delay))),
            _ => Err("a timer's time is a number of ms, or a duration such as \"30s\"".into()),
        });
        let when = or_raise(lua, when.transpose());
        outcome.timers.push((Key::from_slice(name), when));
    }
    0
}

pub unsafe extern "C-unwind" fn json_encode(lua: *mut lua_State) -> c_int {
    unsafe {
        lua_settop(lua, 1);
        let encoded = {
            let mut doc = std::mem::take(&mut shared(lua).kept.doc);
            let encoded = encode(lua, 1, &mut doc, Mode::Record, "the value");
            shared(lua).kept.doc = doc;
            encoded
        };
        or_raise(lua, encoded);
        push_bytes(lua, shared(lua).kept.doc.text());
    }
    1
}

pub unsafe extern "C-unwind" fn json_decode(lua: *mut lua_State) -> c_int {
    unsafe {
        let text = text_argument(lua, 1);
        let Shared { kept, marks, .. } = shared(lua);
        or_raise(lua, kept.doc.parse(text).map_err(|error| format!("not JSON: {error}")));
        push(lua, kept.doc.root(), marks, Mode::Record, &mut kept.buffer);
    }
    1
}

/// `(table, key)` gives a copy of the key's row; with `NEXT`, the key after it and that key's row.
pub unsafe extern "C-unwind" fn table_row<const NEXT: bool>(lua: *mut lua_State) -> c_int {
    unsafe {
        let key = (lua_isstring(lua, 2) != 0).then(|| text_argument(lua, 2));
        let Shared { kept, marks, tables, .. } = shared(lua);
        kept.row = tables.get(lua_tointeger(lua, 1) as usize).and_then(|table| {
            let rows = table.read();
            if NEXT {
                rows.after(key).map(|(key, row)| (key.clone(), row.clone()))
            } else {
                Some((Arc::default(), rows.get(key?)?.clone()))
            }
        });
        let Some((key, row)) = &kept.row else { return 0 };
        push_bytes(lua, key);
        push(lua, row.root(), marks, Mode::Record, &mut kept.buffer);
    }
    1 + c_int::from(NEXT)
}

pub unsafe extern "C-unwind" fn is_expired(lua: *mut lua_State) -> c_int {
    unsafe {
        shared(lua).pulse.beat();
        lua_pushboolean(lua, shared(lua).limit.check().into());
    }
    1
}

/// The engine's wall clock in ms, which in a test is virtual; nothing outside a call.
pub unsafe extern "C-unwind" fn now(lua: *mut lua_State) -> c_int {
    unsafe { shared(lua).call.map(|(call, _)| lua_pushinteger(lua, call.as_ref().now.0)).map_or(0, |()| 1) }
}
