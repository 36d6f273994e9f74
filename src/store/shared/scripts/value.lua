-- KEYS: entry.
return call('HGET', KEYS[1], 'value')
