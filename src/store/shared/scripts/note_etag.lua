-- KEYS: guard record. ARGV: random, then a version followed by an etag and its life in ms, or nothing.
if ARGV[2] then
  redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
else
  redis.call('DEL', KEYS[1])
end
