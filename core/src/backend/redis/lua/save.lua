
-- Makes the reply, which script/reply.rs reads, and writes the budget. Nothing was written before, so
-- an error above changes nothing.

local reply = pack_numbers('<dddd', now, paused_until, banned_until, yield_until)
for i = 1, limits do
  local meter = own[i]
  local remaining, full_at, held = meter.capacity, now, held_against(meter)
  if meter.run then
    remaining, full_at = meter:run(now, 'status')
  end
  meter.used_until = max(now, min(full_at, NEVER))
  full_at = (held > 0 or not meter.run) and NEVER or meter.used_until
  reply = reply .. pack_numbers('<ddd', max(0, remaining - held), full_at, fits_at[i] or 0)
end
reply = reply .. table.concat(grants)
if not outcome and not must_write then
  return reply
end

if outcome then
  local MAX_CHANGES, KEPT_FOR = 32, 2e6
  local first, at = id, string.find(changes, pack_numbers('<d', id - 1), 1, true)
  if at and at % CHANGE_BYTES == 1 then
    local _, its_first, its_outcome = unpack_numbers(CHANGE, changes, at)
    if its_outcome == outcome then
      first, changes = its_first, string.sub(changes, 1, at - 1) .. string.sub(changes, at + CHANGE_BYTES)
    end
  end
  local length = #changes
  while length > 0 do
    local time = unpack_numbers('<d', changes, length - 7)
    if length < MAX_CHANGES * CHANGE_BYTES and time + KEPT_FOR > now then
      break
    end
    length, forgotten = length - CHANGE_BYTES, max(forgotten, time)
  end
  changes = pack_numbers(CHANGE, id, first, outcome, now) .. string.sub(changes, 1, length)
end

if write_format_1 then
  write_format_1()
end

turn = turn and turn[4] > now and turn
local expires = max(paused_until, turn and turn[4] or 0, leases and leases[3] or 0)
if imports then
  for prefix, import in pairs(imports) do
    -- An import is remembered as long as the old key lasts, which a reset must not bring back.
    local ends = import[4] + 1000
    imports[prefix], expires = ends > now and import or nil, max(expires, ends)
  end
  imports = next(imports) ~= nil and imports
end

budget = { paused_until, banned_until, latest, changes, forgotten, turn, leases, next_import, imports, false, false, false, false }
local at, siblings = FIELDS, 0
for i = 1, #meters do
  local meter = meters[i]
  local is_kept, full_at = true, meter.used_until
  if i > own_meters then
    -- Another caller's meter stays for a while even when full. Made again, it would take over from a
    -- sibling what it has had back already.
    local KEPT_FOR, MAX_SIBLINGS = 60e6, 8
    siblings = siblings + (meter.index and 1 or 0)
    is_kept = (full_at + KEPT_FOR > now or held_against(meter) > 0) and (siblings <= MAX_SIBLINGS or not meter.index)
    full_at = meter.run and min(full_at + KEPT_FOR, (select(2, meter:run(now, 'status')))) or full_at
  end
  if is_kept then
    budget[at + 1], budget[at + 2], budget[at + 3], budget[at + 4] = meter.limit, meter.serial, meter.used_until, meter.state
    at, expires = at + 4, max(expires, full_at)
  end
end

local function encode(value)
  local body = cmsgpack.pack(value)
  return pack_numbers('c3c8', MAGIC, redis.sha1hex(body)) .. body
end

local expiry = string.format('%d', min(expires, NEVER) / 1000 + 1)
if expires <= now then
  if stored then
    redis.call('DEL', key)
  end
elseif not is_hash and not leases then
  redis.call('SET', key, encode(budget), 'PXAT', expiry)
else
  if stored and not is_hash then
    redis.call('DEL', key)
  end
  redis.call('HSET', key, 'budget', encode(budget))
  for field, lease in pairs(lease_writes or {}) do
    if lease then
      redis.call('HSET', key, field, encode(lease))
    else
      redis.call('HDEL', key, field)
    end
  end
  redis.call('PEXPIREAT', key, expiry)
end
return reply
