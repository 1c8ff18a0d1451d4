-- Applies one part of an outbox, unless its marker shows that it, or a later one, already has been.
-- KEYS: the hash of markers; on Cluster every key written; first of those, the dead-letter stream.

local markers, sender = KEYS[1], ARGV[1]
local epoch, sequence = tonumber(ARGV[2]), tonumber(ARGV[3])
-- As in model/outbox.rs, which gives the reason.
local EPOCHS_KEPT = 4

-- A marker has four items for each of the sender's latest epochs, newest first: the epoch, the sequence,
-- the command to go on from (-1 when done), and those rejected.
local stored = call("HGET", markers, sender)
local marker, at = stored and cmsgpack.unpack(stored) or {}, 1
while marker[at] and marker[at] > epoch do at = at + 4 end
if marker[at] ~= epoch then
  if at > 4 * EPOCHS_KEPT then return { "applied", {} } end
  for _, item in ipairs({ {}, 0, sequence, epoch }) do table.insert(marker, at, item) end
  for extra = #marker, 4 * EPOCHS_KEPT + 1, -1 do marker[extra] = nil end
end
if marker[at + 1] > sequence then return { "applied", {} } end
local first, rejected = 0, {}
if marker[at + 1] == sequence then first, rejected = marker[at + 2], marker[at + 3] end

if first >= 0 then
  local commands = cmsgpack.unpack(ARGV[4])
  if is_denied("HSET", markers, "", "") then return denial("HSET") end
  local refusal = check_permissions(commands)
    or ARGV[5] and check_room(KEYS[2], tonumber(ARGV[5]), tonumber(ARGV[6]))
  if refusal then return refusal end
  first = apply(commands, first, rejected) or -1
end

-- Written on a repeat too, so that a WAIT after it covers the first attempt.
marker[at + 1], marker[at + 2], marker[at + 3] = sequence, first, rejected
call("HSET", markers, sender, cmsgpack.pack(marker))
if first >= 0 then return redis.error_reply("TRYAGAIN a key left the slot while it is migrating") end
return { "applied", rejected }
