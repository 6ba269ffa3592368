
-- Looking and taking. `grants` gets an entry for each call granted: its cost if the script chose that,
-- when it is due, and its receipt, after that's length in bytes.
local grants, amounts, fits_at, yield_until = { nil }, { nil }, { nil }, 0

if command == 'look' or command == 'take' or command == 'take_up_to' then
  -- As the time at which a call fits: time alone will not make room for it.
  local BLOCKED = 2 * NEVER
  -- An outcome is DONE, or the number of calls if not all were granted, or the cost that was chosen,
  -- or this if some were granted ahead.
  local AHEAD = -2
  -- The ids of leases count up from `first_lease`, which is 0 if none is to be held.
  local calls, ahead, first_lease, waiter, waited, cost
  calls, ahead, first_lease, waiter, waited, cost, offset = unpack_numbers('<dddddd', args, offset)

  -- The amounts of 'take_up_to' say which limits count cost.
  if command == 'take_up_to' and not earlier_outcome then
    local least = min(cost, 1)
    for i = 1, limits do
      local meter = own[i]
      if unpack_numbers('<d', args, offset + 8 * i - 8) == 1 then
        local free = meter.run and meter:run(now, 'status') or meter.capacity
        cost = max(least, min(cost, free - held_against(meter)))
      end
    end
  end

  if earlier_outcome == AHEAD then
    -- When those grants were due is not known any more, so they go unused.
    for call = 1, first_lease > 0 and calls or 0 do
      must_write = remove_lease(first_lease + call - 1) or must_write
    end
    calls = 0
  elseif earlier_outcome then
    local is_count = command == 'take' and earlier_outcome ~= DONE
    for call = 1, is_count and earlier_outcome or calls do
      grants[call] = pack_numbers('<ddd', earlier_outcome, now, 0)
    end
    calls = 0
  end

  local due = max(now, paused_until)
  for call = 1, calls do
    for i = 1, limits do
      local meter, n = own[i], nil
      n, offset = unpack_numbers('<d', args, offset)
      amounts[i] = command == 'take_up_to' and (n == 1 and cost or 1) or n
      n = amounts[i] + held_against(meter)
      local is_blocked = n > meter.capacity and meter.kind ~= PACED
      fits_at[i] = is_blocked and BLOCKED or meter.run and min(meter:run(now, 'fit', n), NEVER) or 0
      due = max(due, fits_at[i])
    end
    local passes = command ~= 'look' and due < NEVER and due <= now + ahead

    -- Among processes, the next permit is reserved for the waiter that has waited longest. Otherwise
    -- the one with the most precise timer would get them all. The rest of a queue goes with its head.
    if call == 1 and waiter > 0 then
      -- How long a permit that has come due stays reserved.
      local RESERVED_FOR = 5000
      -- A waiter for a release has to poll. A place that is kept for it lies unused until then, so
      -- one is kept only after a long wait.
      local LONG_WAIT, KEPT_FOR_POLL = 200000, 250000
      local since, claim = now - waited, nil
      turn = turn and turn[4] > now and turn[1] ~= waiter and turn
      local is_behind = turn and turn[2] < since
      if passes then
        if is_behind and turn[3] <= due then
          passes, yield_until = false, min(turn[4], due + RESERVED_FOR)
        end
      elseif due >= NEVER then
        claim = waited >= LONG_WAIT and not is_behind and { waiter, since, now, now + KEPT_FOR_POLL }
      elseif not turn or due + RESERVED_FOR < turn[3] or not is_behind and due < turn[4] then
        claim = { waiter, since, due, due + RESERVED_FOR }
      end
      if claim then
        turn, must_write = claim, true
      end
    end
    if not passes then
      break
    end

    local receipt
    if first_lease > 0 then
      receipt = charge(amounts, due, false)
      hold(first_lease + call - 1, amounts, due)
    else
      receipt = charge(amounts, due)
    end
    grants[call], latest = pack_numbers('<ddd', cost, due, #receipt) .. receipt, max(latest, due)
    outcome = due > now and AHEAD or command == 'take_up_to' and cost or call == calls and DONE or call
    if call == calls then
      for i = 1, limits do
        fits_at[i] = 0
      end
    end
  end
end
