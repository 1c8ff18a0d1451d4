-- Passes an allowed client's request on once for each rule that it matches.

function process(request, ctx)
  if not ctx.tables.allowed[request.client_id] then
    return
  end
  for name, rule in pairs(ctx.tables.rules) do
    if request.bytes >= rule.min_bytes then
      ctx:emit({ rule = name, bytes = request.bytes })
    end
  end
end
