-- Passes the charges that are above the limit for their account's tier. A tier with no limit passes none.

function process(charge, ctx)
  -- The lookup leaves `account` absent where Redis has no such account.
  local tier = charge.account and charge.account.tier or ctx.params.default_tier
  local limit = ctx.tables.limits[tier]
  if limit and charge.cents > limit.cents then
    return { account_id = charge.account_id, cents = charge.cents }
  end
end
