# shellcheck shell=bash
# What the tests of the programs, the manual and the packages share.

. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

need jq script
PATH=$build/util:$PATH

# json_shows FILTER
json_shows() {
    jq -e "$1" out >/dev/null || die "the JSON does not show $1: $(<out)"
}

# on_terminal COMMAND: the same as exits, whatever the status.
on_terminal() {
    TERM=xterm script --quiet --command "$1" /dev/null >out 2>log </dev/null || true
}

# as_nobody COMMAND...: from a copy, since that user may not reach the build. It needs root.
as_nobody() {
    chmod 755 .
    cp "$(command -v "$1")" .
    setpriv --reuid=65534 --regid=65534 --clear-groups "./$1" "${@:2}"
}
