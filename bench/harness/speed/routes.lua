-- Spreads wrk's requests over as many hosts, paths and keys as its argument says. It is appended to report.lua
-- only where needed, because wrk is faster with no `request` function.

local requests, last = {}, 0

function init(arguments)
  for number = 1, tonumber(arguments[1]) do
    local fields = { Host = "app-" .. number .. ".example", ["X-Key"] = "user-" .. number }
    requests[number] = wrk.format(nil, "/service-" .. number .. "/item", fields)
  end
end

function request()
  last = last % #requests + 1
  return requests[last]
end
