-- Holds an order or a payment until the other arrives, for at most `params.wait`.

function process(event, ctx)
  local held = ctx.state
  if next(held) == nil then
    ctx:set_timer("give_up", ctx.params.wait)
  end
  held[ctx.from] = event -- the name of the source: "orders" or "payments"
  if not (held.orders and held.payments) then
    return nil
  end
  ctx:cancel_timer("give_up")
  ctx.state = nil
  return { id = ctx.key, cents = held.orders.cents, method = held.payments.method }
end

function on_timer(_, ctx)
  ctx:emit({ id = ctx.key, missing = ctx.state.orders and "payment" or "order" }, "unmatched")
  ctx.state = nil
end
