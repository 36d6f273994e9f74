-- KEYS: answers, entry, stamps.
-- ARGV: random, URL, and to keep an entry: its sequence, version, life, how many ms to keep it, its
-- value. Returns whether it was kept.
local MAX_MARKS, MARK_LIFE = 100000, 3600 * 1000000
local answers, key, url = KEYS[1], KEYS[2], ARGV[2]

local sequence = next_sequence(answers)
local is_kept = ARGV[3] and tonumber(ARGV[3]) > answered(answers, url) and ARGV[4] == version_of(3, #KEYS)
redis.call('UNLINK', key)
redis.call('ZADD', answers, digits(sequence), url)

-- Two for each one added, so that the set shrinks. Rank 0 is the floor.
local oldest = redis.call('ZRANGE', answers, 1, 2, 'WITHSCORES')
for position = 1, #oldest, 2 do
  local member, score = oldest[position], oldest[position + 1]
  local is_spent = now - score > MARK_LIFE or redis.call('ZCARD', answers) > MAX_MARKS
  if is_spent and member ~= 'clock' and member ~= 'floor' then
    redis.call('ZREM', answers, member)
    redis.call('ZADD', answers, score, 'floor')
  end
end

if not is_kept then
  return 0
end
redis.call('HSET', key, 'sequence', ARGV[3], 'version', ARGV[4], 'life', ARGV[5], 'value', ARGV[7])
keep_all(1, #KEYS, tonumber(ARGV[6]))
return 1
