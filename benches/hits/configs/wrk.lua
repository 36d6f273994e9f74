-- Arguments: a file of "path token" lines, the method, and the body.
-- The lines are sent in turn. In a lone line, "{n}" becomes a number that never repeats.

function init(args)
    wrk.method = args[2]
    wrk.body = args[3]
    local requests = {}
    for line in io.lines(args[1]) do
        wrk.path, wrk.headers["Authorization"] = line:match("(%S+) (.+)")
        requests[#requests + 1] = wrk.format()
    end

    local sent = 0
    local before, after = requests[1]:match("^(.-){n}(.*)$")
    request = function()
        sent = sent + 1
        if before then
            return before .. sent .. after
        end
        return requests[sent % #requests + 1]
    end
end

-- wrk calls request() for every request only if it is defined when the script loads.
function request() end

function done(summary, latency)
    local errors = summary.errors
    print(string.format(
        '{"requests": %d, "micros": %d, "bytes": %d, "p50": %d, "p99": %d, "failed": %d}',
        summary.requests, summary.duration, summary.bytes,
        latency:percentile(50), latency:percentile(99),
        errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
