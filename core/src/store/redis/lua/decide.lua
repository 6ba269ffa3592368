
-- Carries out one order on one budget, and says how the budget then stands. `script.rs` writes the
-- arguments and reads the reply, and docs/formats.md gives the stored value.

local METERS = { smooth, steps, window }
-- How many of the latest changes are remembered, so that one that is sent again is made once.
local REMEMBERED = 4
-- For how long after a permit comes due it is kept for the waiter whose turn it is.
local HEAD_START = 5000

local order, rules = ARGV[1], cmsgpack.unpack(ARGV[2])
local call = cmsgpack.unpack(ARGV[3])
local amount, id, resent_after, waiter, waited, receipt_epoch = unpack(call, 1, 6)

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local stored = redis.call('GET', KEYS[1])
local budget = stored and cmsgpack.unpack(stored) or { id, 0, 0, {}, {} }
local EPOCH, PAUSED_UNTIL, BANNED_UNTIL, TURN, CHANGES, STATES = 1, 2, 3, 4, 5, 5
local changes = budget[CHANGES]
-- The server's clock can step back.
local latest = max(now, changes[2] or 0)

-- The permits granted, or -1.
local granted = -1
for i = 1, #changes, 3 do
  if changes[i] == id then
    order, granted, amount = 'repeat', changes[i + 2], 0
  end
end
if order ~= 'repeat' and order ~= 'look' and resent_after > 0 then
  local oldest = changes[3 * REMEMBERED - 1]
  if oldest and oldest >= now - resent_after then
    return redis.error_reply('UNSURE a call lost its reply, and may or may not have been counted')
  end
end

local changed = true
if order == 'pause' or order == 'ban' then
  for field = PAUSED_UNTIL, order == 'ban' and BANNED_UNTIL or PAUSED_UNTIL do
    budget[field] = max(budget[field], min(now + amount, NEVER))
  end
elseif order == 'resume' then
  budget[PAUSED_UNTIL], budget[BANNED_UNTIL], budget[TURN] = 0, 0, {}
elseif order == 'reset' then
  budget = { id, budget[PAUSED_UNTIL], budget[BANNED_UNTIL], {}, changes }
else
  changed = order == 'charge' or order == 'refund' or order == 'undo'
end

local FREE, FITS_AT, FULL_AT, ADD, REFUND = 1, 2, 3, 4, 5
local meters = {}
for i, rule in ipairs(rules) do
  local state = budget[STATES + i] or {}
  budget[STATES + i] = state
  meters[i] = { METERS[rule[1]](now, state, unpack(rule, 3)) }
end

local function weighted(i)
  return rules[i][2] == 1
end

if order == 'most' then
  local asked = amount
  for i, meter in ipairs(meters) do
    amount = weighted(i) and min(amount, meter[FREE]()) or amount
  end
  order = (amount > 0 or asked == 0) and 'take' or 'look'
  amount = max(amount, min(asked, 1))
end

-- Each limit adds five numbers: free, full at, fits at, and a receipt.
local reply = { now, granted, 0, budget[PAUSED_UNTIL], budget[BANNED_UNTIL], 0 }
local GRANTED, RECEIPT_EPOCH, YIELD_UNTIL = 2, 3, 6
local due = budget[PAUSED_UNTIL]
for i, meter in ipairs(meters) do
  local row, at = 5 * i + 2, 0
  if order == 'take' or order == 'look' then
    at = min(meter[FITS_AT](weighted(i) and amount or 1), NEVER)
    due = max(due, at)
  end
  reply[row], reply[row + 1], reply[row + 2], reply[row + 3], reply[row + 4] = 0, 0, at, 0, 0
end
local passes = order == 'take' and due <= now

-- Among processes, the next permit is kept for the waiter that has been asking longest. Otherwise
-- the one with the sharpest timer would get them all.
local holder, holder_since, holder_due = unpack(budget[TURN])
local claims = false
if holder and (holder_due + HEAD_START <= now or holder == waiter) then
  holder, budget[TURN] = nil, {}
end
if order == 'take' and waiter > 0 then
  local since = now - waited
  if not passes then
    claims = not holder
      or due + HEAD_START < holder_due
      or since < holder_since and due < holder_due + HEAD_START
    budget[TURN] = claims and { waiter, since, min(due, NEVER - HEAD_START) } or budget[TURN]
  elseif holder and holder_due <= now and holder_since < since then
    passes, reply[YIELD_UNTIL] = false, holder_due + HEAD_START
  end
end

if passes then
  changed, reply[GRANTED], reply[RECEIPT_EPOCH] = true, min(amount, NEVER), budget[EPOCH]
end
local expires = max(budget[PAUSED_UNTIL], (budget[TURN][3] or 0) + HEAD_START)
for i, meter in ipairs(meters) do
  local row, n = 5 * i + 2, weighted(i) and amount or 1
  if passes or order == 'charge' and weighted(i) then
    reply[row + 3], reply[row + 4] = meter[ADD](n)
  elseif order == 'undo' or order == 'refund' and weighted(i) then
    if receipt_epoch == budget[EPOCH] then
      meter[REFUND](n, call[5 + 2 * i], call[6 + 2 * i], latest)
    end
  end
  reply[row], reply[row + 1] = meter[FREE](), min(meter[FULL_AT](), NEVER)
  expires = max(expires, reply[row + 1])
end

if changed then
  local kept = min(#changes, 3 * REMEMBERED - 3)
  budget[CHANGES] = { id, latest, reply[GRANTED], unpack(changes, 1, kept) }
end
-- The only write, and the last step, so an error above changes nothing.
if (changed or claims) and expires > now then
  redis.call('SET', KEYS[1], cmsgpack.pack(budget), 'PXAT', string.format('%d', expires / 1000 + 1))
elseif changed and stored then
  redis.call('DEL', KEYS[1])
end
return reply
