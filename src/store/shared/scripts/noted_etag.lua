-- KEYS: guard record, stamps. ARGV: random.
local record = call('GET', KEYS[1])
local version = record and string.sub(record, 1, 16)
return record and (version == ANY_VERSION or version == version_of(2, #KEYS)) and string.sub(record, 17)
