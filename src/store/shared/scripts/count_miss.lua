-- KEYS: miss run, the list's lease, its family's misses.
-- ARGV: random, member, window in ms, threshold, the list's target, how many misses a family keeps.
-- Returns the list's misses and, past the threshold, those of each target in the family.

-- A replica that promotes a list spends its misses first, and takes its lease a moment later.
-- For this many microseconds in between, the list already counts as being fetched.
local HANDOVER = 250000
local run, family, window, threshold = KEYS[1], KEYS[3], tonumber(ARGV[3]), tonumber(ARGV[4])

-- A list that some replica is fetching is worth waiting for.
if redis.call('PTTL', KEYS[2]) > 0 or now - (mark(run, 'promoted') or 0) < HANDOVER then
  return { threshold + 1, {} }
end
redis.call('ZREM', run, 'promoted')
for key, miss in pairs({ [run] = ARGV[2], [family] = ARGV[2] .. ' ' .. ARGV[5] }) do
  call('ZREMRANGEBYSCORE', key, '-inf', digits(now - window * 1000))
  redis.call('ZADD', key, digits(now), miss)
  keep(key, window)
end
redis.call('ZREMRANGEBYRANK', family, 0, -1 - tonumber(ARGV[6]))

local count, counts, targets = redis.call('ZCARD', run), {}, {}
if count > threshold then
  for _, miss in ipairs(redis.call('ZRANGE', family, 0, -1)) do
    local target = string.match(miss, ' ([!-~]+)$') or ''
    counts[target] = (counts[target] or 0) + 1
  end
  for target, misses in pairs(counts) do
    targets[#targets + 1] = { target, misses }
  end
end
return { count, targets }
