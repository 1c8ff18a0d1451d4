-- Called for each record. Return a table to pass it on, or nil to drop it.
---@param event table
---@param ctx etl.Context
function process(event, ctx)
  if event.bot then
    return nil
  end
  return { user_id = event.user_id, page = event.page:lower() }
end
