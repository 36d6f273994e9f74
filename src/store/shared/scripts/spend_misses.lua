-- KEYS: a family's misses, and the miss runs of the lists that are about to leave.
redis.call('DEL', unpack(KEYS))
for position = 2, #KEYS do
  redis.call('ZADD', KEYS[position], digits(now), 'promoted')
  keep(KEYS[position], 1000)
end
