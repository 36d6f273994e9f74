-- KEYS: heartbeat, then records. ARGV: their life.
-- Returns when records were last lost, if that matters still, and the live records under each key.
local life, all = tonumber(ARGV[1]), {}
for position = 2, #KEYS do
  local key, records = KEYS[position], {}
  for _, id in ipairs(call('HKEYS', key)) do
    if string.match(id, '^%d+$') then
      local count, at, fetched = record_under(key, id, life)
      if count then
        records[#records + 1] = { id, count, at, fetched, redis.call('HGET', key, 'event:' .. id) or '' }
      end
    end
  end
  all[position - 1] = records
end
local since = complete_since(KEYS[1])
return { now - since < life and since, all }
