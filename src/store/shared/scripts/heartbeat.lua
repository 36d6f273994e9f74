-- KEYS: heartbeat. A write, because a store that is full or read-only takes no bumps either.
complete_since(KEYS[1])
