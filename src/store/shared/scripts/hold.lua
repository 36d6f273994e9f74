-- KEYS: lease. ARGV: holder, and for how many more ms it holds the lease; 0 gives it back.
if string.sub(call('GET', KEYS[1]) or '', -#ARGV[1]) == ARGV[1] then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
