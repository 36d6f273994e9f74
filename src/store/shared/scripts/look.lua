-- KEYS: answers, then for each source its entry and its stamps.
-- ARGV: random, the largest value to send, then for each source its URL, its number of stamps and
-- the sequence of the copy that the replica holds.
local answers, largest = KEYS[1], tonumber(ARGV[2])

local sources, since_write, at = {}, nil, 2
for argument = 3, #ARGV, 3 do
  local url, stamp_count, held = ARGV[argument], ARGV[argument + 1], tonumber(ARGV[argument + 2])
  local key, last = KEYS[at], at + stamp_count
  local version, since = version_of(at + 1, last)
  local sequence = entry_under(key, version)
  local is_wanted = sequence and sequence ~= held and redis.call('HSTRLEN', key, 'value') <= largest
  local value = is_wanted and redis.call('HGET', key, 'value')
  sources[#sources + 1] = { version, answered(answers, url), sequence or 0, value or false }
  since_write, at = since_write or since, last + 1
end
return { now, since_write, sources }
