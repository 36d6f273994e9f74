-- KEYS: miss run, the list's lease. ARGV: random, member, window in ms, threshold.
-- From passing the threshold to taking the lease.
local HANDOVER = 250000
local run, window, threshold = KEYS[1], tonumber(ARGV[3]), tonumber(ARGV[4])

-- A list that some replica is fetching is worth waiting for.
if redis.call('PTTL', KEYS[2]) > 0 or now - (mark(run, 'promoted') or 0) < HANDOVER then
  return threshold + 1
end
redis.call('ZREM', run, 'promoted')
redis.call('ZREMRANGEBYSCORE', run, '-inf', digits(now - window * 1000))
redis.call('ZADD', run, digits(now), ARGV[2])
local count = redis.call('ZCARD', run)
if count > threshold then
  redis.call('DEL', run)
  redis.call('ZADD', run, digits(now), 'promoted')
end
keep(run, window)
return count
