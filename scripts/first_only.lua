-- Passes the first record of each key. The stage's `state_ttl` says how long a key is remembered.

function process(event, ctx)
  if ctx.state.seen then
    return nil
  end
  ctx.state.seen = true
  return event
end
