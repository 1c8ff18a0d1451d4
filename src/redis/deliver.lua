-- Applies one part of an outbox, unless its marker shows that it, or a later one, already has been.
-- KEYS: the hash of markers; on Cluster every key written; first of those, the dead-letter stream.

local markers, sender = KEYS[1], ARGV[1]
local epoch, sequence = tonumber(ARGV[2]), tonumber(ARGV[3])

-- A marker is the epoch, the sequence, the command to go on from (-1 when done), and those rejected.
local first, rejected = 0, {}
local stored = call("HGET", markers, sender)
if stored then
  local marker = cmsgpack.unpack(stored)
  if marker[1] > epoch or marker[1] == epoch and marker[2] > sequence then return { "applied", {} } end
  if marker[1] == epoch and marker[2] == sequence then first, rejected = marker[3], marker[4] end
end

if first >= 0 then
  local commands = cmsgpack.unpack(ARGV[4])
  if is_denied("HSET", markers, "", "") then return denial("HSET") end
  local refusal = check_permissions(commands)
    or ARGV[5] and check_room(KEYS[2], tonumber(ARGV[5]), tonumber(ARGV[6]))
  if refusal then return refusal end
  first = apply(commands, first, rejected) or -1
end

-- Written on a repeat too, so that a WAIT after it covers the first attempt.
call("HSET", markers, sender, cmsgpack.pack({ epoch, sequence, first, rejected }))
if first >= 0 then return redis.error_reply("TRYAGAIN a key left the slot while it is migrating") end
return { "applied", rejected }
