-- Takes tokens from each bucket in KEYS. ARGV has three numbers for each: the tokens wanted, the
-- burst, and the microseconds per token. The reply has three: the tokens granted, the tokens left,
-- and the microseconds until there is another.
--
-- A bucket is stored as what it lacks and when that was true, and expires once it is full.
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local reply = {}
for i, key in ipairs(KEYS) do
  local wanted = tonumber(ARGV[3 * i - 2])
  local burst = tonumber(ARGV[3 * i - 1])
  local interval = tonumber(ARGV[3 * i])
  local spent, at = string.match(redis.call('GET', key) or '', '^([%d.]+) (%d+)$')
  -- The server's clock may step back.
  local refill = math.max(0, now - (tonumber(at) or now)) / interval
  spent = math.min(burst, math.max(0, (tonumber(spent) or 0) - refill))
  local granted = math.min(wanted, math.floor(burst - spent))
  spent = spent + granted
  local life = math.min(spent * interval / 1000 + 1000, 1e15)
  redis.call('SET', key, string.format('%.9f %.0f', spent, now), 'PX', string.format('%.0f', life))
  local wait = math.ceil(math.max(0, spent + 1 - burst) * interval)
  reply[i] = { granted, math.floor(burst - spent), wait }
end
return reply
