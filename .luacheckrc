max_line_length = 110

-- Stage scripts define these callbacks, and `etl` calls them.
local stage_script = {
  std = "lua54",
  globals = { "init", "process", "on_timer", "add", "merge", "finish" },
  read_globals = { "etl" },
}
files["scripts"] = stage_script
files["bench/etl"] = stage_script
files["src/cli/starter/clean.lua"] = { std = "lua54", globals = { "process" }, unused_args = false }
files["src/cli/starter/etl.d.lua"] = { std = "lua54", globals = { "etl" }, unused = false, self = false }

-- These run inside Redis, which embeds Lua 5.1.
files["src/redis"] = {
  std = "lua51",
  read_globals = { "redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct" },
}

-- Redis gets apply.lua joined in front of each of these two, which use its locals.
local from_apply = { "call", "try", "denial", "is_denied", "check_permissions", "check_room", "apply" }
files["src/redis/commit.lua"] = { read_globals = from_apply }
files["src/redis/deliver.lua"] = { read_globals = from_apply }
files["src/redis/apply.lua"] = { ignore = {} }
for index, name in ipairs(from_apply) do
  files["src/redis/apply.lua"].ignore[index] = "211/" .. name
end

-- The sandbox replaces these on purpose.
files["src/script/sandbox.lua"] = {
  std = "lua54",
  globals = {
    "dofile", "etl", "load", "loadfile", "os", "print", "require", "setmetatable", "xpcall",
    "coroutine", "string.dump", "string.rep", "table.move",
  },
}
