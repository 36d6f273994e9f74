-- KEYS: gates. ARGV: random, and the ms for which they must stay closed at least.
-- Returns the ms that each has left.
local waits = {}
for position, gate in ipairs(KEYS) do
  waits[position] = math.max(redis.call('PTTL', gate), 0)
  if waits[position] < tonumber(ARGV[2]) then
    redis.call('SET', gate, '', 'PX', ARGV[2])
  end
end
return waits
