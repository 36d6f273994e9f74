-- KEYS: guard record, stamps. ARGV: random.
local record = call('GET', KEYS[1])
return record and string.sub(record, 1, 16) == version_of(2, #KEYS) and string.sub(record, 17)
