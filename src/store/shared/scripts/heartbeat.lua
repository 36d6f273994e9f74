-- KEYS: heartbeat. A write, because a store that is full or read-only takes no bumps either.
redis.call('SET', KEYS[1], '', 'PX', KEEP_MS)
