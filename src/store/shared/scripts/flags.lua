-- KEYS: flags, which say something for as long as they exist. ARGV: the ms for which
-- they must exist at least.
-- Returns the ms that each had left.
local spans = {}
for position, flag in ipairs(KEYS) do
  spans[position] = math.max(redis.call('PTTL', flag), 0)
  if spans[position] < tonumber(ARGV[1]) then
    redis.call('SET', flag, '', 'PX', ARGV[1])
  end
end
return spans
