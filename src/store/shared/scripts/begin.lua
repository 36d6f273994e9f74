-- KEYS: answers, stamps. ARGV: random, and the most ms that the fetch can take.
local version, since_write = version_of(2, #KEYS)
local sequence = next_sequence(KEYS[1])
keep_all(1, #KEYS, tonumber(ARGV[2]))
return { sequence, version, since_write }
