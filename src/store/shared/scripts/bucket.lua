-- KEYS: bucket, which exists once ARM has reported it. It holds a level and its time, the most pages
-- that a list has had, and the calls that are owed to reads under way.
-- ARGV: capacity, refill a second, and then one of
--   'claim', whether for a whole list, the least level at which a read may leave
--   'report', the level that ARM gave, the most pages that the replica has seen
--   'release', calls that were claimed and will not be made
-- Returns the level, the pages, and for a claim the ms until it fits; 0 if it was granted.

-- A replica that dies never gives back the calls that it claimed. So all claims are forgotten
-- once no read has left or been answered for this many microseconds.
local LAPSE = 3000000
local bucket, capacity, per_second, verb = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local first, second = tonumber(ARGV[4]), tonumber(ARGV[5])

local fields = call('HMGET', bucket, 'level', 'at', 'pages', 'owed', 'active')
local function field(position, most)
  local value = tonumber(fields[position])
  return value and value >= 0 and math.min(value, most) or nil
end
local level, at, active = field(1, 2 ^ 32), field(2, now), field(5, now) or 0
if not (level and at) then
  if verb ~= 'report' then
    return { 0, 0, 0 }
  end
  level, at = capacity, now
end
level = math.min(level + (now - at) / 1000000 * per_second, math.max(level, capacity))
local pages = math.max(field(3, capacity) or 1, 1)
local owed = now - active < LAPSE and field(4, capacity) or 0

if verb == 'claim' then
  local calls = first == 1 and pages or 1
  local short = math.min(math.max(calls, second) + owed, capacity) - level
  if short > 0 then
    return { level, pages, math.ceil(short / per_second * 1000) }
  end
  owed, active = owed + calls, now
elseif verb == 'report' then
  -- Rounded down, as in the replica's own count. If the two differed, lists that left together
  -- would get their quota back seconds apart, according to which replica asks.
  level = first
  pages, owed, active = math.max(pages, second), math.max(owed - 1, 0), now
else
  owed = math.max(owed - first, 0)
end
redis.call('HSET', bucket, 'level', level, 'at', digits(now), 'pages', pages, 'owed', owed, 'active', digits(active))
keep(bucket, KEEP_MS)
return { level, pages, 0 }
