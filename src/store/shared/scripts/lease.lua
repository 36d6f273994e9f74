-- KEYS: lease, entry, stamps.
-- ARGV: random, holder, the lease's life in ms, the sequence after which an entry's fetch must have
-- begun to be worth another look, and a version under which another look was in vain.
-- Returns the stamps' version, whether there is such an entry, and who holds the lease.
local lease = KEYS[1]
local version = version_of(3, #KEYS)
local sequence, life = entry_under(KEYS[2], version)
if sequence and version ~= ARGV[5] and now - sequence < life and sequence > tonumber(ARGV[4]) then
  return { version, 1, '' }
end

-- A fetch that a write has overtaken is not worth waiting for.
local held = call('GET', lease)
if held and string.sub(held, 1, #version) == version and redis.call('PTTL', lease) > 0 then
  return { version, 0, string.sub(held, #version + 1) }
end
redis.call('SET', lease, version .. ARGV[2], 'PX', ARGV[3])
return { version, 0, ARGV[2] }
