---@meta
-- The API of etl's scripts, for the Lua language server. Keep this file beside your scripts.

---What `process(event, ctx)` and `on_timer(name, ctx)` are given.
---@class etl.Context
---@field key string? The `key_by` value, else the Kafka key.
---@field from string? The input that the record came by; nil in `on_timer`.
---@field topic string? Where the record was first read; nil for what a timer or a window made.
---@field partition integer?
---@field offset integer?
---@field op string? With `envelope: debezium`: "create", "update" or "read".
---@field table string? With `envelope: debezium`: the table that the row is of.
---@field headers table<string, string> The Kafka headers.
---@field time integer The record's or the timer's time on the stage's clock, in ms.
---@field now integer The wall clock, in ms.
---@field watermark integer? The time in ms up to which a keyed stage's timers are due; nil at first.
---@field state table This key's table, which is checkpointed. Assign nil to forget it. Keyed stages only.
---@field params table The stage's `params`, read-only.
---@field tables table<string, table<string, any>> The pipeline's tables, read-only.
local Context = {}

---Passes one more record on.
---@param record table
---@param output? string Read it with `from: stage.output`.
function Context:emit(record, output) end

---Passes a deletion on: sinks render their key from the record, and remove that key.
---@param record table
---@param output? string
function Context:delete(record, output) end

---Has `on_timer(name, ctx)` called for this key. Setting a name again moves its timer.
---@param name string
---@param when integer|string A time in ms, or a duration such as "30s" after `ctx.time`.
function Context:set_timer(name, when) end

---@param name string
function Context:cancel_timer(name) end

etl = { json = {}, time = {}, hash = {}, base64 = {}, log = {} }

---JSON's null. Unlike nil it can stand in a table, and it counts as true.
---@type lightuserdata
etl.null = nil

---Marks a table as a list, so that it is written as `[]` when empty.
---@param items? table
---@return table
function etl.array(items) end

---@param value any
---@return string json With sorted keys.
function etl.json.encode(value) end

---@param json string
---@return any
function etl.json.decode(json) end

---@param text string An RFC 3339 time, unless `format` is given.
---@param zone? string The IANA zone of a time without an offset.
---@param format? string As for strftime.
---@return integer ms
function etl.time.parse(text, zone, format) end

---@param ms integer
---@param format? string As for strftime; by default RFC 3339.
---@param zone? string An IANA zone; by default UTC.
---@return string
function etl.time.format(ms, format, zone) end

---@param text string Such as "1h30m".
---@return integer ms
function etl.time.duration(text) end

---@param bytes string
---@return string hex
function etl.hash.md5(bytes) end

---@param bytes string
---@return string hex
function etl.hash.sha1(bytes) end

---@param bytes string
---@return string hex
function etl.hash.sha256(bytes) end

---@param bytes string
---@return integer
function etl.hash.crc32(bytes) end

---@param bytes string
---@return string
function etl.base64.encode(bytes) end

---@param text string In the standard or the URL-safe alphabet.
---@return string
function etl.base64.decode(text) end

---@param ... any
function etl.log.debug(...) end

---@param ... any
function etl.log.info(...) end

---@param ... any
function etl.log.warn(...) end

---@param ... any
function etl.log.error(...) end
