-- Applies one part of an outbox, unless its marker shows that it, or a later one, already has been.
-- KEYS: the hash of markers; on Cluster every key written. ARGV[5] is set for writes that had better be
-- repeated than lost.

local markers, sender = KEYS[1], ARGV[1]
local epoch, sequence = tonumber(ARGV[2]), tonumber(ARGV[3])
-- As in model/outbox.rs, which gives the reason.
local EPOCHS_KEPT = 4

-- A node refuses a key that it does not have exactly while that key's slot is leaving it. Servers word
-- that refusal differently, so it is told by trying such a key.
local function is_slot_moving()
  local absent = markers .. ":absent"
  if #KEYS == 1 or is_denied("HGET", absent, "") then return false end
  local reply = try("HGET", absent, "")
  return type(reply) == "table" and reply.err ~= nil
end

-- A marker has four items for each of the sender's latest epochs, newest first: the epoch, the sequence,
-- the command to go on from (-1 when done), and those rejected.
local stored = call("HGET", markers, sender)
local marker, at = stored and cmsgpack.unpack(stored) or {}, 1
while marker[at] and marker[at] > epoch do at = at + 4 end
if marker[at] ~= epoch then
  if at > 4 * EPOCHS_KEPT then
    if ARGV[5] then apply(cmsgpack.unpack(ARGV[4]), 0, {}) end
    return { "outdated" }
  end
  for _, item in ipairs({ {}, 0, sequence, epoch }) do table.insert(marker, at, item) end
  for extra = #marker, 4 * EPOCHS_KEPT + 1, -1 do marker[extra] = nil end
end
if marker[at + 1] > sequence then return { "applied", {} } end
local first, rejected = 0, {}
if marker[at + 1] == sequence then first, rejected = marker[at + 2], marker[at + 3] end

if first >= 0 then
  local commands = cmsgpack.unpack(ARGV[4])
  if is_denied("HSET", markers, "", "") then return denial("HSET", markers, "", "") end
  local refusal = check_permissions(commands)
    if refusal then return refusal end
  first = apply(commands, first, rejected, is_slot_moving) or -1
end

-- Written on a repeat too, so that a WAIT after it covers the first attempt.
marker[at + 1], marker[at + 2], marker[at + 3] = sequence, first, rejected
call("HSET", markers, sender, cmsgpack.pack(marker))
if first >= 0 then return redis.error_reply("SLOTMOVING a key left the slot while it is migrating") end
return { "applied", rejected }
