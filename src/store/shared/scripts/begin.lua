-- KEYS: answers, stamps. ARGV: random.
local version, since_write = version_of(2, #KEYS)
for position = 2, #KEYS do
  keep(KEYS[position], KEEP_MS)
end
return { next_ticket(KEYS[1]), version, since_write }
