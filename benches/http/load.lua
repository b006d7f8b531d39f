-- For wrk: keeps as many requests in flight on each connection as its argument says, and ends with a line of JSON.

local batch

function init(arguments)
  batch = string.rep(wrk.format(), tonumber(arguments[1]))
end

function request()
  return batch
end

function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do
    errors = errors + count
  end
  print(string.format('{"requests": %d, "errors": %d, "p99_us": %d}', summary.requests, errors, latency:percentile(99)))
end
