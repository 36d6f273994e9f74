-- KEYS: records. ARGV: their life, a record's id, when its answer was fetched (0 for now), and its event.
-- Returns the time, or nothing if the record is new and the event was left empty.
local key, life, id, event = KEYS[1], tonumber(ARGV[1]), ARGV[2], ARGV[4]
local fetched = ARGV[3] == '0' and now or tonumber(ARGV[3])

local count, _, last_fetched = record_under(key, id, life)
if not count then
  if event == '' then
    return false
  end
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if string.match(field, '^%d+$') and not record_under(key, field, life) then
      redis.call('HDEL', key, field, 'event:' .. field)
    end
  end
  redis.call('HSET', key, 'event:' .. id, event)
end
redis.call('HSET', key, id, ((count or 0) + 1) .. ' ' .. digits(now) .. ' ' .. digits(math.max(fetched, last_fetched or 0)))
keep(key, life / 1000)
return now
