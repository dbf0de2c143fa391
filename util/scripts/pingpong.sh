#!/usr/bin/env bash
# Runs fi_pingpong's server and client on weft, on this host, with payload checks.
#
# Usage: util/scripts/pingpong.sh [-e rdm|msg|dgram|unset] [FI_PINGPONG_OPTION...]
#
# The endpoint type is rdm unless given. "unset" leaves it to fi_pingpong, which takes dgram.
set -euo pipefail
. "$(dirname "$0")/common.sh"

type=rdm
if [[ ${1:-} == -e ]]; then
    type=${2:?-e needs an endpoint type}
    shift 2
fi
pingpong=(fi_pingpong -p weft -c "$@")
[[ $type == unset ]] || pingpong+=(-e "$type")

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
