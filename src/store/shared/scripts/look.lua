-- KEYS: answers, guard record, then for each source its entry and its stamps.
-- ARGV: random, the largest value to send, the resource's id, the reader's cap on age (0 to record
-- no etag), a record's life in ms, then for each source its URL, its number of stamps and the
-- ticket of the copy that the replica holds.
local answers, record = KEYS[1], KEYS[2]
local largest, id, max_age = tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])

local sources, reply, since_write, at = {}, {}, nil, 3
for argument = 6, #ARGV, 3 do
  local key, last = KEYS[at], at + ARGV[argument + 1]
  local version, since = version_of(at + 1, last)
  local ticket, life = entry_under(key, version)
  local is_wanted = ticket and ticket ~= tonumber(ARGV[argument + 2])
  local value = is_wanted and redis.call('HSTRLEN', key, 'value') <= largest and redis.call('HGET', key, 'value')
  local source = { key = key, version = version, answered = answered(answers, ARGV[argument]), ticket = ticket, life = life }
  sources[#sources + 1] = source
  reply[#reply + 1] = { version, source.answered, ticket or 0, value or false }
  since_write, at = since_write or since, last + 1
end

-- Foresees which entry will answer, to spare the hit a second trip for the write guard's record.
-- It decides nothing: the replica judges the entries, and corrects the record if it differs.
local function foreseen_etag()
  for _, source in ipairs(sources) do
    local is_latest = source.ticket
    for _, other in ipairs(sources) do
      is_latest = is_latest and (other == source or source.ticket > other.answered)
    end
    if is_latest then
      return now - source.ticket < math.min(source.life, max_age) and redis.call('HGET', source.key, id)
    end
  end
end

local etag = max_age > 0 and foreseen_etag()
if etag then
  set_record(record, sources[1].version .. etag, ARGV[5], 4, 3 + ARGV[7])
end
return { now, since_write, etag or false, reply }
