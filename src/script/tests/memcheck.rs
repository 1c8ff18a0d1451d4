//! Shows that `make memcheck` can find what it looks for.

#![allow(unsafe_code, reason = "it makes a memory error on purpose")]

use mlua::ffi::lua_pop;

use super::{STRESS, doc, is_stressed, process, records, try_process};
use crate::script::stack::{push_bytes, string_at};

#[test]
fn a_stressed_collector_frees_garbage_at_the_next_allocation() {
    let mut vm = process(&format!(
        "{} local weak, left = setmetatable({{}}, {{__mode = 'v'}}), 0
        for _ = 1, 20 do weak[1] = {{}} local _ = {{}} if weak[1] then left = left + 1 end end
        return {{left}}",
        if is_stressed() { "" } else { STRESS }
    ));
    assert_eq!(records(&try_process(&mut vm, &doc("{}"), b"").unwrap()), ["[0]"]);
}

#[test]
#[ignore = "reads freed memory, which `make memcheck` expects Valgrind to report"]
fn a_string_is_read_after_it_is_collected() {
    assert!(is_stressed(), "only `make memcheck` runs this");
    let lua = mlua::Lua::new();
    lua.load(STRESS).exec().unwrap();
    // SAFETY: it is not safe. The string leaves the stack before it is read, which is the error to be found.
    let result = unsafe {
        lua.exec_raw::<()>((), |state| {
            push_bytes(state, &[b'a'; 100]);
            let collected = string_at(state, -1);
            lua_pop(state, 1);
            push_bytes(state, &[b'b'; 100]);
            std::hint::black_box(collected.to_vec());
        })
    };
    result.unwrap();
}
