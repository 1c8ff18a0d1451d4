-- Drops clicks by bots, and keeps of the others who saw which page when.

local function is_bot(agent)
  return type(agent) == "string" and agent:lower():find("bot", 1, true) ~= nil
end

function process(click)
  if is_bot(click.agent) then
    return nil
  end
  -- An error makes this one record a dead letter; the pipeline goes on.
  assert(type(click.page) == "string", "the click has no page")
  return {
    user_id = click.user_id,
    page = click.page:match("^[^?#]*"):lower(),
    ts = click.ts,
  }
end
