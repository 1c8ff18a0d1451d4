-- Turns a Debezium change event into the row as it is now, or into a deletion.
-- Expects the JSON converter with `schemas.enable=false`, for keys and values.

function process(change, ctx)
  if change.op == "d" then
    ctx:delete(change.before)
    return nil
  end
  -- Create, update, and a read during the first snapshot.
  if change.op == "c" or change.op == "u" or change.op == "r" then
    return change.after
  end
  error("cannot mirror the operation " .. tostring(change.op))
end
