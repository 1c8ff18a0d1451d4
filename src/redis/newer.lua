-- The guard of `only_if_newer`, which model/only_if_newer.rs describes. apply.lua is appended to this.

local GUARD, HELD_BACK = "ETL.IFNEWER", "OLDER"

-- Gives an RFC 3339 time as the text of its ms since 1970. A time with no offset is in UTC.
local function time_in_ms(text)
  local year, month, day, rest = text:match("^(%d%d%d%d)%-(%d%d)%-(%d%d)(.*)$")
  if not year then return nil end
  local hour, minute, second, fraction, zone = rest:match("^.(%d%d):(%d%d):?(%d*)%.?(%d*)(.*)$")
  local sign, zone_hours, zone_minutes = (zone or ""):match("^([+-])(%d%d):?(%d*)")
  local offset = sign and (sign .. 1) * (zone_hours * 60 + (tonumber(zone_minutes) or 0)) or 0
  -- Years are counted from March, which puts the leap day last.
  local years, months = year - (tonumber(month) <= 2 and 1 or 0), (month + 9) % 12
  local leap_days = math.floor(years / 4) - math.floor(years / 100) + math.floor(years / 400)
  local days = 365 * years + leap_days + math.floor((153 * months + 2) / 5) + day - 719469
  local seconds = ((days * 24 + (hour or 0)) * 60 + (minute or 0) - offset) * 60 + (tonumber(second) or 0)
  fraction = (fraction or "") .. "000"
  return string.format("%.0f.%s", seconds * 1000 + fraction:sub(1, 3), fraction:sub(4))
end

-- A number's unit is told by its size, as in model/time.rs.
local function number_in_ms(text)
  local number = tonumber(text)
  if not number then return text end
  local per_ms = number < 1e11 and 1e-3 or number < 1e14 and 1 or number < 1e17 and 1e3 or 1e6
  return string.format("%.3f", number / per_ms)
end

-- Numbers that are the same as floats, such as two times in nanoseconds, are compared by their digits.
local function is_higher(one, other)
  local one_time, other_time = time_in_ms(one), time_in_ms(other)
  if one_time or other_time then
    one, other = one_time or number_in_ms(one), other_time or number_in_ms(other)
  end
  local first, second = tonumber(one), tonumber(other)
  if not first or not second then return false end
  if first ~= second then return first > second end
  local function digits(text)
    local whole, fraction = text:match("^%-?(%d+)%.?(%d-)0*$")
    return whole and string.rep("0", 60 - #whole) .. whole .. fraction
  end
  one, other = digits(one), digits(other)
  if not one or not other or one == other then return false end
  return (one > other) == (first > 0)
end

-- Gives the text of the field that these names lead to in a JSON text.
local function field_of(json, ...)
  local is_json, value = pcall(cjson.decode, json)
  -- It refuses half of a surrogate pair, which is what JavaScript leaves of an emoji that it cuts.
  if not is_json then is_json, value = pcall(cjson.decode, (json:gsub("\\u[dD][89a-fA-F]", "\\u00"))) end
  local names = { ... }
  for _, name in ipairs(names) do
    value = is_json and type(value) == "table" and value[name]
  end
  if type(value) ~= "number" then return type(value) == "string" and value end
  -- Decoding has made it a float, so its digits are looked for in the text.
  local quoted, after = '"' .. names[#names] .. '"', 0
  while true do
    after = select(2, json:find(quoted, after + 1, true))
    if not after then return string.format("%.17g", value) end
    local digits = json:match("^%s*:%s*(%-?[%d.]+)", after + 1)
    if digits and tonumber(digits) == value then return digits end
  end
end

-- Answers as a command would. A stored value that has no version holds nothing back.
local function guard(key, read, version, ...)
  local stored
  if read == "HGET" then stored = redis.pcall("HGET", key, ...) else stored = redis.pcall("GET", key) end
  if type(stored) ~= "string" then return stored end
  if read == "GET" then stored = field_of(stored, ...) end
  if stored and is_higher(stored, version) then return { err = HELD_BACK } end
end
