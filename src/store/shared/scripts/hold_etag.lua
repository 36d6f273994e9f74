-- KEYS: guard record. ARGV: an etag, and its life in ms.
redis.call('SET', KEYS[1], ANY_VERSION .. ARGV[1], 'PX', ARGV[2])
