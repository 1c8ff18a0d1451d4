-- Remembers each user's cart, and reports it once it has been idle for `params.idle_after`.

function process(event, ctx)
  if event.action == "checkout" then
    ctx:cancel_timer("idle")
    ctx.state = nil
  elseif event.action == "add" then
    local cart = ctx.state
    cart.user_id = event.user_id
    cart.items = cart.items or etl.array()
    table.insert(cart.items, event.item)
    -- Setting a timer again moves it.
    ctx:set_timer("idle", ctx.params.idle_after)
  end
end

function on_timer(_, ctx)
  local cart = ctx.state
  ctx.state = nil
  return { user_id = cart.user_id, items = cart.items }
end
