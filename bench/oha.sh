#!/usr/bin/env bash
# Measures the latency of a deployment of your own at a fixed rate. Each request is timed from when
# it was due, so a stall shows in the percentiles instead of quietly lowering the rate.
set -euo pipefail

if [[ ${1:-} != http*://* || ! ${2:-} =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: [CONNECTIONS=64] [DURATION=30s] $0 URL REQUESTS_PER_SECOND [OHA_OPTION...]" >&2
  exit 2
fi

PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/shardgate-bench/bin
exec oha --no-tui --latency-correction --wait-ongoing-requests-after-deadline \
  -q "$2" -c "${CONNECTIONS:-64}" -z "${DURATION:-30s}" "${@:3}" "$1"
