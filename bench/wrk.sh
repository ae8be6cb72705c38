#!/usr/bin/env bash
# Finds the top rate of a deployment of your own.
set -euo pipefail

if [[ ${1:-} != http*://* ]]; then
  echo "usage: [CONNECTIONS=256] [THREADS=2] [DURATION=30s] $0 URL [WRK_OPTION...]" >&2
  exit 2
fi

exec wrk --latency --threads "${THREADS:-2}" --connections "${CONNECTIONS:-256}" --duration "${DURATION:-30s}" \
  "${@:2}" "$1"
