-- The script is the files of this directory, joined in the order that script/source.rs gives. It
-- runs one command on one budget. Redis creates every function and table anew for each call, which
-- is much of a call's cost, so what is seldom needed is made only then. A list starts
-- as `{ nil }`, which is empty but need not grow for its first item.
--
-- First come the meters of core/src/meter/, in numbers that doubles hold exactly. Times are
-- microseconds since the Unix epoch. A meter's `run(meter, now, action, n, time, a, b)` brings its
-- state up to `now`, in place, and then does the action:
--
--   'fit'     returns the time at which n permits fit, which is at most `now` if they do
--   'add'     takes n permits as of `time`, whether or not they fit, and returns a receipt (a, b)
--   'refund'  gives back as many of n permits as is safe for the grant with the receipt (a, b);
--             `time` is the latest at which any grant was or will be used
--   'undo'    the same for all of a grant that was never used
--   'spent'   returns the permits that will not have come back at `time`
--   'status'  returns the permits that remain, and when the meter is full

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local pack_numbers, unpack_numbers = struct.pack, struct.unpack

-- The time that means "never". No stored time or amount is larger, so the sum of two is still exact.
local NEVER = 2 ^ 52

local STRICT, BURST, PACED, BUCKET, FIXED, SLIDING, FROM_RELEASE, CONCURRENT, CALENDAR = 1, 2, 3, 4, 5, 6, 7, 8, 9
