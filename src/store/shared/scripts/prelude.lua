-- Precedes every script. Times are microseconds on the store's clock.

local KEEP_MS = 600000

-- The life of a new stamp or set of answers, which a token that ARM then refuses can cause too.
-- It outlasts a write's settling. The fetches and entries that need the key extend it.
local BRIEF_MS = 35000

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- Runs a command. A key of the wrong type counts as missing.
local function call(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) ~= 'table' or not reply.err then
    return reply
  end
  if string.find(reply.err, 'WRONGTYPE', 1, true) then
    redis.call('DEL', key)
  end
  return redis.call(command, key, ...)
end

local function keep(key, milliseconds)
  if redis.call('PTTL', key) < milliseconds then
    redis.call('PEXPIRE', key, digits(milliseconds))
  end
end

local function keep_all(first, last, milliseconds)
  for position = first, last do
    keep(KEYS[position], milliseconds)
  end
end

-- A live record's count, when it last happened, and when its answer was fetched.
local function record_under(key, id, life)
  local count, at, fetched = string.match(call('HGET', key, id) or '', '^(%d+) (%d+) (%d+)$')
  if count and now - at < life then
    return math.min(count, 2 ^ 31), math.min(at, now), math.min(fetched, 2 ^ 53)
  end
end

-- Since when the store has lost no key. The heartbeat holds that time, and the count of evictions then.
local function complete_since(heartbeat)
  local stats = redis.pcall('INFO', 'stats')
  local evicted = type(stats) == 'string' and string.match(stats, 'evicted_keys:(%d+)') or '0'
  local since = math.min(string.match(call('GET', heartbeat) or '', '^(%d+) ' .. evicted .. '$') or now, now)
  redis.call('SET', heartbeat, digits(since) .. ' ' .. evicted, 'PX', KEEP_MS)
  return since
end

-- A stamp is a random value and the time of the write that set it. ARGV[1] is fresh for each call.
local function set_stamp(key, written)
  local value = ARGV[1] .. ' ' .. digits(written)
  redis.call('SET', key, value, 'PX', BRIEF_MS)
  return value
end

local function written_at(value)
  return value and tonumber(string.match(value, '^%x+ (%d+)$'))
end

local stamps = {}

-- The version of the stamps KEYS[first..last], and how long ago the last of them was written.
-- Creates those that are missing, which needs no NX because a script runs alone.
local function version_of(first, last)
  local values, latest = {}, 0
  for position = first, last do
    local key = KEYS[position]
    local value = stamps[key] or call('GET', key)
    local written = written_at(value)
    if not written then
      value, written = set_stamp(key, 0), 0
    end
    stamps[key] = value
    values[#values + 1] = value
    latest = math.max(latest, written)
  end
  return string.sub(redis.sha1hex(table.concat(values, ',')), 1, 16), math.max(now - latest, 0)
end

-- `answers` is one principal's sorted set of when each URL was last answered. Its member 'floor'
-- stands in for every mark that it lacks, and 'clock' is its last sequence. Being one key, it is
-- evicted whole, and the next one starts with a floor above all that was lost.
local function mark(key, member)
  local score = tonumber(call('ZSCORE', key, member))
  return score and score >= 0 and score < 2 ^ 53 and score or nil
end

local function answered(answers, url)
  return mark(answers, url) or mark(answers, 'floor') or now
end

local function next_sequence(answers)
  local clock = mark(answers, 'clock')
  if not clock or not mark(answers, 'floor') then
    clock = now
    redis.call('DEL', answers)
    redis.call('ZADD', answers, digits(now), 'floor')
  end
  local sequence = math.max(now, clock + 1)
  redis.call('ZADD', answers, digits(sequence), 'clock')
  keep(answers, BRIEF_MS)
  return sequence
end

-- The sequence and life of an entry that was fetched under `version`.
local function entry_under(key, version)
  local fields = call('HMGET', key, 'version', 'sequence', 'life')
  local sequence, life = tonumber(fields[2]), tonumber(fields[3])
  if fields[1] == version and sequence and life and sequence > 0 and sequence < 2 ^ 53 then
    return sequence, life
  end
end

