-- Adds up a user's events, and reports them after ten quiet minutes.

local QUIET_MS = 10 * 60 * 1000

function process(event, ctx)
  local visit = ctx.state
  visit.user = event.user_id
  visit.events = (visit.events or 0) + 1
  visit.spent = (visit.spent or 0) + event.amount
  ctx:set_timer("quiet", ctx.time + QUIET_MS)
end

function on_timer(_, ctx)
  local visit = ctx.state
  ctx.state = nil
  return { user = visit.user, events = visit.events, spent = visit.spent }
end
