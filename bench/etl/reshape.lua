-- Drops what bots did, and keeps six of the other events' ten fields.

function process(event)
  if event.kind == "bot" then
    return nil
  end
  return {
    user = event.user_id,
    store = event.store_id,
    page = event.page,
    country = event.country:lower(),
    amount = event.amount,
    ts = event.ts,
  }
end
