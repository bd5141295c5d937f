-- A rate limiter by the generic cell rate algorithm, with the commands and arithmetic of go-redis/redis_rate.
redis.replicate_commands()

local key, burst, rate, period, cost = KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local interval = period / rate

local time = redis.call("TIME")
local now = (time[1] - 1483228800) + (time[2] / 1000000)

local arrival = redis.call("GET", key)
if not arrival then
  arrival = now
else
  arrival = tonumber(arrival)
end
arrival = math.max(arrival, now)

local next_arrival = arrival + interval * cost
local slack = now - (next_arrival - interval * burst)
if slack < 0 then
  return {0, 0, tostring(slack * -1), tostring(arrival - now)}
end

local reset_after = next_arrival - now
if reset_after > 0 then
  redis.call("SET", key, next_arrival, "EX", math.ceil(reset_after))
end
return {cost, slack / interval, tostring(-1), tostring(reset_after)}
