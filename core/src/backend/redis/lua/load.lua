
-- Reads the arguments, which script/call.rs writes, and the stored value, which script/mod.rs
-- gives. Numbers come as a string of doubles, which costs both sides far less than a list does.

local key, command, args = KEYS[1], ARGV[1], ARGV[2]
-- `lease_timeout` is 0 for a caller with no limit that waits for a release.
local id, resend_window, lease_timeout, offset = unpack_numbers('<ddd', args)
-- Two arguments are for format_1.lua, and each further one describes a limit.
local FIXED_ARGS = 4
local limits = #ARGV - FIXED_ARGS

local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local MAGIC = 'PL2'

local function decode(value)
  local body = string.sub(value, 12)
  return string.sub(value, 1, 11) == pack_numbers('c3c8', MAGIC, redis.sha1hex(body)) and cmsgpack.unpack(body)
end

-- A budget is a string until it has a lease, and from then on a hash. The likelier is tried first.
local is_hash, stored = lease_timeout > 0, nil
for attempt = 1, 2 do
  stored = is_hash and redis.pcall('HGET', key, 'budget') or not is_hash and redis.pcall('GET', key)
  local failure = type(stored) == 'table' and stored.err
  if failure and not string.find(failure, 'WRONGTYPE') then
    return stored
  elseif attempt == 2 and (failure or is_hash and not stored) then
    return redis.error_reply('BADVALUE was not written by paceline')
  elseif not failure and (stored or not is_hash) then
    break
  end
  is_hash = not is_hash
end

local budget = not stored and { 0, 0, 0, '', 0, false, false, 0, false } or decode(stored)
if not budget then
  local format = string.match(stored, '^PL(%d)')
  local why = not format and 'was not written by paceline' or format > '2' and 'is in a newer format' or 'is damaged'
  return redis.error_reply('BADVALUE ' .. why)
end
local FIELDS = 9
local paused_until, banned_until, latest, changes, forgotten, turn, leases, next_import, imports = unpack(budget, 1, FIELDS)
-- The server's clock can step back, and a grant can be for a time ahead.
latest = max(latest, now)

-- Whether the budget must be written. What follows from time alone need not be.
local must_write = false
-- What the command did, once it has changed something: DONE, or see take.lua.
local DONE, outcome = -1, nil
