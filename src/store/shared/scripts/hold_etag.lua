-- KEYS: guard record. ARGV: random, an etag, and its life in ms.
redis.call('SET', KEYS[1], ANY_VERSION .. ARGV[2], 'PX', ARGV[3])
