-- KEYS: stamps. ARGV: random, and how long ago the write was.
for _, key in ipairs(KEYS) do
  set_stamp(key, math.max(now - ARGV[2], written_at(call('GET', key)) or 0))
end
