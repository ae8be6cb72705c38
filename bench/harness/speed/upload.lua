-- Makes every request a POST. The arguments are the body's bytes, and each chunk's, or 0 for no chunks.

local post

function init(arguments)
  local bytes, chunk_bytes = tonumber(arguments[1]), tonumber(arguments[2])
  if chunk_bytes == 0 then
    post = wrk.format("POST", nil, nil, string.rep("x", bytes))
  else
    local chunk = string.format("%x\r\n%s\r\n", chunk_bytes, string.rep("x", chunk_bytes))
    local head = wrk.format("POST", nil, { ["Transfer-Encoding"] = "chunked" })
    post = head .. string.rep(chunk, bytes / chunk_bytes) .. "0\r\n\r\n"
  end
end

function request()
  return post
end
