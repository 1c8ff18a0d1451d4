max_line_length = 110

-- Stage scripts define these callbacks, and `etl` calls them.
files["scripts"] = {
  std = "lua54",
  globals = { "init", "process", "on_timer", "add", "merge", "finish" },
  read_globals = { "etl" },
}

-- These run inside Redis, which embeds Lua 5.1.
files["src/redis"] = {
  std = "lua51",
  read_globals = { "redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct" },
}
