-- KEYS: guard record, stamps. ARGV: random, then a version followed by an etag and its life in ms, or nothing.
if ARGV[2] then
  set_record(KEYS[1], ARGV[2], ARGV[3], 2, #KEYS)
else
  redis.call('DEL', KEYS[1])
end
