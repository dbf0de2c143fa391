#!/usr/bin/env bash
# Runs fi_pingpong's server and client on weft, on this host, with payload checks.
#
# Usage: util/pingpong.sh [FI_PINGPONG_OPTION...]
set -euo pipefail
. "$(dirname "$0")/common.sh"

pingpong=(fi_pingpong -p weft -e rdm -c "$@")

# The control port cannot be left to the kernel, so take a free one below its ephemeral range.
until port=$((20000 + RANDOM % 10000)) && [[ -z $(ss -Htan "sport = :$port") ]]; do :; done

"${pingpong[@]}" -B "$port" >/dev/null &
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT

# The client does not retry.
until [[ $(ss -Htlnp "sport = :$port") == *"pid=$server,"* ]]; do
    kill -0 "$server" 2>/dev/null || die "the server ended before it listened"
    ((SECONDS < 30)) || die "the server is not listening on port $port"
    sleep 0.05
done

"${pingpong[@]}" -P "$port" 127.0.0.1
wait "$server"
trap - EXIT
