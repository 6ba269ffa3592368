
-- The budget has a meter for each limit in recent use. Limits with the same period and unit are a
-- group, and each other's siblings. A call is checked against its own meters, and charged to all in
-- their groups.

-- `own` follows the caller's limits. `meters` has each of those once, and then the other callers'.
local own, meters, serials = { nil }, { nil }, id * 128

-- By the number of the kind.
local RUNS = { sliding_window, gcra, gcra, token_bucket, token_bucket, sliding_window, sliding_window, false, token_bucket }

-- A receipt names its meter by a serial number, so none outlives a reset.
local function fresh_serial()
  serials = serials + 1
  return serials
end

local function new_meter(limit, serial, used_until, state)
  local kind, group, count, period, capacity, p1, p2, p3, p4, p5 = cmsgpack.unpack(limit)
  return {
    p1, p2, p3, p4, p5,
    limit = limit, kind = kind, group = group, count = count, period = period, capacity = capacity,
    -- Concurrency has no state. A kind from a later release is kept as it is.
    run = RUNS[kind] or false,
    starts = kind == CALENDAR and state and state[4] or nil,
    serial = serial or fresh_serial(), state = state or {}, is_new = not state, used = false,
    -- When it is full again after its own callers' last change.
    used_until = used_until or now,
    -- The first of the caller's limits that is in its group.
    index = false,
    -- Whether a lease of this caller's is charged to it only at the release.
    is_deferred = false,
  }
end

local has_new = false
for i = 1, limits do
  local limit, at = ARGV[FIXED_ARGS + i], FIELDS + 1
  for j = 1, i - 1 do
    own[i] = own[j].limit == limit and own[j] or own[i]
  end
  if not own[i] then
    while budget[at] ~= nil and budget[at] ~= limit do
      at = at + 4
    end
    own[i] = new_meter(limit, budget[at + 1], budget[at + 2], budget[at + 3])
    meters[#meters + 1], has_new = own[i], has_new or not budget[at]
    budget[at] = budget[at] and false
  end
  if own[i].kind == CALENDAR then
    own[i].starts = { unpack_numbers('<dddddddd', args, offset) }
    offset = table.remove(own[i].starts)
  end
end
local own_meters = #meters
for at = FIELDS + 1, #budget, 4 do
  if budget[at] then
    meters[#meters + 1] = new_meter(unpack(budget, at, at + 3))
  end
end

local function relate(meter)
  for i = limits, 1, -1 do
    if own[i].group == meter.group then
      meter.index = i
      meter.is_deferred = meter.is_deferred or meter.kind == own[i].kind and (meter.kind == FROM_RELEASE or meter.kind == CONCURRENT)
    end
  end
end
for i = 1, #meters do
  relate(meters[i])
end

-- What leases hold against each limit that waits for their release.
local function held_against(meter)
  return leases and (meter.kind == FROM_RELEASE or meter.kind == CONCURRENT) and leases[4][meter.group] or 0
end

-- How many of a sibling's n permits `meter` takes on. A window forgets them after a period. A bucket
-- would pile up debt beside a larger limit, so it stops at empty, plus the sibling's own overdraft.
local function share(meter, sibling, n, time)
  if meter.run == sliding_window then
    return n
  end
  local overdraft = sibling.run and max(0, sibling:run(now, 'spent', 0, time) - sibling.capacity) or 0
  return min(n, meter.capacity + overdraft - meter:run(now, 'spent', 0, time))
end

-- Charges a call as of `time`, to all meters or only those whose `is_deferred` is as given. Returns a
-- receipt: four numbers for each meter charged.
local function charge(amounts, time, is_deferred)
  local receipt = ''
  for i = 1, #meters do
    local meter = meters[i]
    if meter.index and meter.run and (is_deferred == nil or is_deferred == meter.is_deferred) then
      local n = amounts[meter.index]
      n = i > own_meters and share(meter, own[meter.index], n, time) or n
      if n > 0 then
        receipt = receipt .. pack_numbers('<dddd', meter.serial, n, meter:run(now, 'add', n, time))
      end
    end
  end
  return receipt
end
