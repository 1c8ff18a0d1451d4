//! JSON to Lua and back, on Lua's C API.
//!
//! Lua raises errors with `longjmp`, so no frame that it can skip may own anything. [`push`] can raise,
//! and holds only references. [`Encoder`] may own things, and uses only calls that cannot raise.

use std::ffi::{c_int, c_void};

use mlua::ffi::*;

use crate::model::json::{Doc, Kind, MAX_DEPTH, Value, unescape};

/// In stored state, a key that starts with this byte is an integer; doubled, it stands for itself.
const INTEGER_KEY: u8 = 0xff;

/// The encoder asks for room on the stack once for this many pairs, and a few slots to work in.
const PAIRS_AT_ONCE: usize = 8;
const ROOM: c_int = 2 * PAIRS_AT_ONCE as c_int + 10;

/// A table that is kept in the registry, and known by its address.
#[derive(Clone, Copy)]
pub struct Registered {
    pub slot: lua_Integer,
    pub address: *const c_void,
}

/// The metatables that mark what a plain Lua table cannot say.
#[derive(Clone, Copy)]
pub struct Marks {
    /// A list, even when empty.
    pub list: Registered,
    /// A number that Lua has no type for; item 1 holds its digits.
    pub number: Registered,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Record,
    /// State and accumulators, whose maps may also have integer keys.
    State,
}

/// # Safety
/// `lua` must be a live state with a free stack slot.
pub unsafe fn push_bytes(lua: *mut lua_State, bytes: &[u8]) {
    unsafe { lua_pushlstring(lua, bytes.as_ptr().cast(), bytes.len()) };
}

/// # Safety
/// The value at `index` must be a string, and must outlive the slice.
pub unsafe fn string_at<'a>(lua: *mut lua_State, index: c_int) -> &'a [u8] {
    let mut length = 0;
    unsafe {
        let start = lua_tolstring(lua, index, &mut length);
        std::slice::from_raw_parts(start.cast(), length)
    }
}

/// Pushes a JSON value.
///
/// # Safety
/// It must run inside a protected call, with a free stack slot.
#[inline]
pub unsafe fn push(lua: *mut lua_State, value: Value, marks: &Marks, mode: Mode, buffer: &mut Vec<u8>) {
    unsafe {
        match (value.kind(), value.integer()) {
            (Kind::Plain, _) => push_bytes(lua, value.raw()),
            (_, Some(integer)) => lua_pushinteger(lua, integer),
            _ => push_other(lua, value, marks, mode, buffer),
        }
    }
}

unsafe fn push_other(lua: *mut lua_State, value: Value, marks: &Marks, mode: Mode, buffer: &mut Vec<u8>) {
    unsafe {
        match value.kind() {
            Kind::Plain | Kind::Escaped => push_bytes(lua, unescaped(value, buffer)),
            Kind::Null => lua_pushlightuserdata(lua, std::ptr::null_mut()),
            Kind::True | Kind::False => lua_pushboolean(lua, (value.kind() == Kind::True).into()),
            Kind::Integer => push_digits(lua, value.raw(), marks),
            Kind::Float => match value.number::<f64>().filter(|float| float.is_finite()) {
                Some(float) => lua_pushnumber(lua, float),
                None => push_digits(lua, value.raw(), marks),
            },
            Kind::List => {
                luaL_checkstack(lua, 4, std::ptr::null());
                lua_createtable(lua, value.size_hint() as c_int, 0);
                for (item, index) in value.items().zip(1..) {
                    push(lua, item, marks, mode, buffer);
                    lua_rawseti(lua, -2, index);
                }
                lua_rawgeti(lua, LUA_REGISTRYINDEX, marks.list.slot);
                lua_setmetatable(lua, -2);
            }
            Kind::Map => {
                luaL_checkstack(lua, 5, std::ptr::null());
                lua_createtable(lua, 0, value.size_hint() as c_int);
                for (key, item) in value.pairs() {
                    let key = if key.kind() == Kind::Plain { key.raw() } else { unescaped(key, buffer) };
                    match key {
                        [INTEGER_KEY, rest @ ..] if mode == Mode::State => push_marked_key(lua, rest),
                        _ => push_bytes(lua, key),
                    }
                    push(lua, item, marks, mode, buffer);
                    lua_rawset(lua, -3);
                }
            }
        }
    }
}

fn unescaped<'a>(value: Value, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    unescape(value.raw(), buffer);
    buffer
}

unsafe fn push_marked_key(lua: *mut lua_State, rest: &[u8]) {
    match str::from_utf8(rest).ok().and_then(|digits| digits.parse().ok()) {
        Some(integer) => unsafe { lua_pushinteger(lua, integer) },
        None => unsafe { push_bytes(lua, rest) },
    }
}

unsafe fn push_digits(lua: *mut lua_State, digits: &[u8], marks: &Marks) {
    unsafe {
        luaL_checkstack(lua, 3, std::ptr::null());
        lua_createtable(lua, 1, 0);
        push_bytes(lua, digits);
        lua_rawseti(lua, -2, 1);
        lua_rawgeti(lua, LUA_REGISTRYINDEX, marks.number.slot);
        lua_setmetatable(lua, -2);
    }
}

/// A map's key, and where its value lies on the Lua stack.
#[derive(Clone, Copy)]
struct Pair {
    /// The first eight bytes, which nearly always decide the order.
    prefix: u64,
    key: PairKey,
    value: c_int,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PairKey {
    Integer(i64),
    /// Alive for as long as its table is being encoded.
    Text(&'static [u8]),
}

#[inline]
fn prefix(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => key.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)) << 8 << (56 - 8 * key.len()),
    }
}

/// Why a value is not JSON, and where in it.
pub struct Unencodable {
    problem: String,
    path: Vec<String>,
    pub is_too_large: bool,
}

impl Unencodable {
    fn under(mut self: Box<Self>, step: String) -> Box<Self> {
        self.path.push(step);
        self
    }

    pub fn describe(self, what: &str) -> String {
        let path: String = self.path.into_iter().rev().take(8).collect();
        match path.trim_start_matches('.') {
            "" => format!("{what} {}", self.problem),
            path => format!("in {what}, `{path:.200}` {}", self.problem),
        }
    }
}

type Encoded = Result<(), Box<Unencodable>>;

#[cold]
fn refuse(problem: impl Into<String>) -> Encoded {
    Err(Box::new(Unencodable { problem: problem.into(), path: Vec::new(), is_too_large: false }))
}

#[derive(Default)]
pub struct Pairs(Vec<Pair>);

pub struct Encoder<'a> {
    pub lua: *mut lua_State,
    pub marks: &'a Marks,
    pub mode: Mode,
    pub max_bytes: usize,
    pub doc: &'a mut Doc,
    pub pairs: &'a mut Pairs,
}

impl Encoder<'_> {
    /// Replaces the document with the value at `index`.
    ///
    /// # Safety
    /// `index` must be an absolute index into the stack of a live state.
    pub unsafe fn encode(&mut self, index: c_int) -> Encoded {
        self.doc.clear();
        self.pairs.0.clear();
        unsafe {
            let top = lua_gettop(self.lua);
            let encoded = self.value(index, MAX_DEPTH);
            lua_settop(self.lua, top);
            encoded.and_then(|()| self.check_size(0))
        }
    }

    #[inline]
    fn check_size(&self, more: usize) -> Encoded {
        if self.doc.text().len() + more <= self.max_bytes {
            return Ok(());
        }
        let problem = format!("is over the limit of {}", crate::model::units::show_size(self.max_bytes));
        Err(Box::new(Unencodable { problem, path: Vec::new(), is_too_large: true }))
    }

    #[inline(always)]
    unsafe fn value(&mut self, index: c_int, depth: usize) -> Encoded {
        let lua = self.lua;
        unsafe {
            if lua_isinteger(lua, index) != 0 {
                self.doc.integer(lua_tointeger(lua, index));
                return Ok(());
            }
            match lua_type(lua, index) {
                LUA_TSTRING => {
                    let string = string_at(lua, index);
                    self.check_size(string.len())?;
                    self.doc.string(string);
                }
                LUA_TNUMBER => {
                    if let Err(what) = self.doc.float(lua_tonumber(lua, index)) {
                        return refuse(format!("is {what}, which JSON cannot hold"));
                    }
                }
                LUA_TBOOLEAN => self.doc.boolean(lua_toboolean(lua, index) != 0),
                LUA_TNIL | LUA_TLIGHTUSERDATA => self.doc.null(),
                LUA_TTABLE => return self.table(index, depth),
                other => {
                    let name = std::ffi::CStr::from_ptr(lua_typename(lua, other)).to_string_lossy();
                    return refuse(format!("is a {name}, which JSON cannot hold"));
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn table(&mut self, mut index: c_int, depth: usize) -> Encoded {
        let lua = self.lua;
        self.check_size(0)?;
        unsafe {
            if lua_checkstack(lua, ROOM) == 0 {
                return refuse("is too large");
            }
            let top = lua_gettop(lua);
            let mut is_list = false;
            while lua_getmetatable(lua, index) != 0 {
                let mark = lua_topointer(lua, -1);
                if mark == self.marks.number.address {
                    let encoded = self.digits(index);
                    lua_settop(lua, top);
                    return encoded;
                }
                is_list = mark == self.marks.list.address;
                // A read-only view keeps the table that it shows in its metatable.
                if is_list || index > top || lua_rawgeti(lua, -1, 0) != LUA_TTABLE {
                    break;
                }
                index = lua_gettop(lua);
            }
            let Some(depth) = depth.checked_sub(1) else {
                return refuse("contains itself (a cycle), or is nested deeper than 128 levels");
            };
            match lua_rawlen(lua, index) {
                0 => self.map(index, is_list, depth),
                length => self.list(index, length as lua_Integer, depth),
            }?;
            lua_settop(lua, top);
        }
        Ok(())
    }

    unsafe fn digits(&mut self, index: c_int) -> Encoded {
        let digits =
            unsafe { (lua_rawgeti(self.lua, index, 1) == LUA_TSTRING).then(|| string_at(self.lua, -1)) };
        match digits
            .and_then(|digits| Doc::parsed(digits).ok())
            .filter(|doc| matches!(doc.root().kind(), Kind::Integer | Kind::Float))
        {
            Some(number) => self.doc.value(number.root()),
            None => return refuse("is a large number whose digits were changed"),
        }
        Ok(())
    }

    unsafe fn list(&mut self, index: c_int, length: lua_Integer, depth: usize) -> Encoded {
        let lua = self.lua;
        unsafe {
            let (mut count, mut is_sequence) = (0, true);
            lua_pushnil(lua);
            while lua_next(lua, index) != 0 {
                lua_pop(lua, 1);
                is_sequence &= lua_isinteger(lua, -1) != 0 && (1..=length).contains(&lua_tointeger(lua, -1));
                count += 1;
            }
            if !is_sequence || count != length {
                return self.map(index, false, depth);
            }
            let list = self.doc.begin_list();
            let slot = lua_gettop(lua) + 1;
            for item in 1..=length {
                lua_rawgeti(lua, index, item);
                self.value(slot, depth).map_err(|fault| fault.under(format!("[{item}]")))?;
                lua_pop(lua, 1);
            }
            self.doc.end(list);
        }
        Ok(())
    }

    /// Leaves each pair on the stack while the keys are sorted, so that none is looked up twice.
    unsafe fn map(&mut self, index: c_int, is_list: bool, depth: usize) -> Encoded {
        let lua = self.lua;
        let first = self.pairs.0.len();
        let mut integers = 0;
        unsafe {
            let mut value = lua_gettop(lua);
            lua_pushnil(lua);
            while lua_next(lua, index) != 0 {
                value += 2;
                let (prefix, key) = if lua_type(lua, -2) == LUA_TSTRING {
                    let key = string_at(lua, -2);
                    (prefix(key), PairKey::Text(key))
                } else if lua_isinteger(lua, -2) != 0 {
                    integers += 1;
                    (0, PairKey::Integer(lua_tointeger(lua, -2)))
                } else {
                    return refuse(
                        "has a key that is neither a string nor a 64-bit integer; use tostring(key)",
                    );
                };
                self.pairs.0.push(Pair { prefix, key, value });
                if (self.pairs.0.len() - first).is_multiple_of(PAIRS_AT_ONCE)
                    && lua_checkstack(lua, ROOM) == 0
                {
                    return refuse("has too many keys");
                }
                lua_pushvalue(lua, -2);
            }
        }
        let end = self.pairs.0.len();
        if integers > 0 && integers < end - first {
            return refuse("mixes list items with named fields");
        }
        if integers > 0 && self.mode == Mode::Record {
            return refuse("is a list with holes, or a map with number keys; use etl.null, or tostring(key)");
        }
        self.pairs.0[first..]
            .sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| a.key.cmp(&b.key)));
        let open = if is_list && first == end { self.doc.begin_list() } else { self.doc.begin_map() };
        for at in first..end {
            let Pair { key, value, .. } = self.pairs.0[at];
            match key {
                PairKey::Text(text @ [INTEGER_KEY, ..]) if self.mode == Mode::State => {
                    self.doc.key(&[&[INTEGER_KEY], text].concat())
                }
                PairKey::Text(text) => self.doc.key(text),
                PairKey::Integer(integer) => {
                    self.doc.key(&[&[INTEGER_KEY], itoa::Buffer::new().format(integer).as_bytes()].concat())
                }
            }
            unsafe { self.value(value, depth) }.map_err(|fault| match key {
                PairKey::Text(text) => fault.under(format!(".{}", String::from_utf8_lossy(text))),
                PairKey::Integer(integer) => fault.under(format!("[{integer}]")),
            })?;
        }
        self.doc.end(open);
        self.pairs.0.truncate(first);
        Ok(())
    }
}
