-- Gives the total length of the strings at the keys in ARGV, or -1 if one cannot be measured.

local try, total = redis.pcall, 0
for at = 1, #ARGV do
  local length = try("STRLEN", ARGV[at])
  if type(length) ~= "number" then return -1 end
  total = total + length
end
return total
