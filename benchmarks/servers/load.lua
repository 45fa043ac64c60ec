-- Sends the requests in a folder in turn, and prints the result as a line of JSON.
local requests, turn, threads = {}, 0, {}
statuses = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local folder, count, tally = args[1], tonumber(args[2]), args[3] == "True"
  for index = 1, count do
    local file = assert(io.open(folder .. "/" .. index, "rb"))
    requests[index] = wrk.format("POST", nil, nil, file:read("*a"))
    file:close()
  end
  local pause = tonumber(args[4])
  if pause > 0 then
    delay = function()
      return math.random(0, math.floor(2 * pause))
    end
  end
  if tally then -- Looking at each response slows wrk down, so timed runs leave it out.
    response = function(status)
      statuses[status] = (statuses[status] or 0) + 1
    end
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local counts, errors = {}, summary.errors
  for status, count in pairs(threads[1]:get("statuses")) do
    table.insert(counts, string.format('"%d": %d', status, count))
  end
  print(string.format(
    '{"requests": %d, "seconds": %f, "median_ms": %f, "p99_ms": %f, "refused": %d, '
      .. '"broken": %d, "statuses": {%s}}',
    summary.requests, summary.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout, table.concat(counts, ", ")))
end
