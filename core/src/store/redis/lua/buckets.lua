-- The meters of core/src/meter/, in numbers that doubles hold exactly. Times are microseconds since
-- the epoch. A meter is made from the time, its state, which it changes in place, and its
-- parameters, and is five functions:
--
--   free()            how many calls of cost 1 would pass
--   fits_at(n)        when n fits, which is at most now if it does
--   full_at()         when it is full, likewise
--   add(n)            takes n whether or not it fits, and returns a receipt of two numbers
--   refund(n, a, b, latest)   gives back as much of n as is safe for that receipt, where `latest`
--                     is the latest that the clock has read

local floor, min, max = math.floor, math.min, math.max

-- The time that never comes. No stored number is larger, so the sum of two is still exact.
local NEVER = 2 ^ 52

-- GCRA and paced. A length of time is a pair: whole microseconds, and `parts` of one.
-- The state is when the bucket is full, then the sum of all refunds.
local function smooth(now, state, paced, parts, unit, unit_parts, depth, depth_parts)
  local function sum(a, a_parts, b, b_parts)
    local rest = a_parts + b_parts
    return a + b + floor(rest / parts), rest % parts
  end

  local function less(a, a_parts, b, b_parts)
    return a < b or a == b and a_parts < b_parts
  end

  -- The time that n permits take to come back.
  local function span(n)
    if n * unit_parts <= NEVER then
      return sum(n * unit, n * unit_parts, 0, 0)
    end
    local half, half_parts = span(floor(n / 2))
    return sum(2 * half, 2 * half_parts, span(n % 2))
  end

  if not state[1] then
    state[1], state[2], state[3], state[4] = now, 0, 0, 0
  elseif state[1] < now then
    state[1], state[2] = now, 0
  end

  local function free()
    local room, room_parts = sum(now + depth, depth_parts, -state[1], -state[2])
    if room < 0 then
      return 0
    end
    -- The division is close, and the exact spans put it right.
    local n = max(0, floor((room + room_parts / parts) / (unit + unit_parts / parts)) - 1)
    while not less(room, room_parts, span(n + 1)) do
      n = n + 1
    end
    return n + paced
  end

  local function fits_at(n)
    local at, rest = sum(state[1], state[2], -depth, -depth_parts)
    if paced == 0 then
      at, rest = sum(at, rest, span(n))
    end
    return state[1] == NEVER and NEVER or at + min(rest, 1)
  end

  local function full_at()
    return state[1] + min(state[2], 1)
  end

  local function add(n)
    state[1], state[2] = sum(state[1], state[2], span(n))
    if state[1] >= NEVER then
      state[1], state[2] = NEVER, 0
      return state[3], state[4]
    end
    local level, rest = sum(state[1], state[2], state[3], state[4])
    return level % NEVER, rest
  end

  -- At most what the bucket lacked just after the grant, less all refill and refunds since.
  local function refund(n, a, b, latest)
    local level, rest = sum(a, b, -state[3], -state[4])
    level = level % NEVER
    if level < latest or less(state[1], state[2], level, rest) then
      return
    end
    local back, back_parts = span(n)
    if less(level - latest, rest, back, back_parts) then
      back, back_parts = level - latest, rest
    end
    state[1], state[2] = sum(state[1], state[2], -back, -back_parts)
    state[3], state[4] = sum(state[3], state[4], back, back_parts)
    state[3] = state[3] % NEVER
  end

  return free, fits_at, full_at, add, refund
end

-- Token bucket and fixed window: `count` permits at each multiple of `period`.
-- The state is the number of a period, what the bucket lacked in it, and the sum of all refunds.
local function steps(now, state, fixed, count, period, size)
  local step = floor(now / period)
  if not state[1] then
    state[1], state[2], state[3] = step, 0, 0
  elseif state[1] < step then
    state[1], state[2] = step, max(0, state[2] - (step - state[1]) * count)
  end

  local function lacking()
    return state[2] + (state[1] - step) * count
  end

  local function free()
    return max(0, size - lacking())
  end

  local function lacks_at(most)
    return (state[1] + math.ceil((state[2] - most) / count)) * period
  end

  local function fits_at(n)
    return lacks_at(size - n)
  end

  local function full_at()
    return lacks_at(0)
  end

  local function add(n)
    state[2] = min(state[2] + n, NEVER / 2)
    return state[1], (state[2] + state[3]) % NEVER
  end

  local function refund(n, a, b)
    local level = state[2]
    if fixed == 0 then
      level = (b - state[3]) % NEVER
      level = level > NEVER / 2 and 0 or min(state[2], level - (state[1] - a) * count)
    elseif a ~= state[1] then
      return
    end
    local back = max(0, min(n, level))
    state[2], state[3] = state[2] - back, (state[3] + back) % NEVER
  end

  return free, fits_at, full_at, add, refund
end
