# shellcheck shell=bash
# What the tests of the programs, the manual and the packages share.

. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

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

# suspects PATTERN...: leaves what weft_stat has read in ./report, and the view of that in ./out.
suspects() {
    local pattern
    weft_stat --waiting --json >report && weft_stat --join report >out || return
    for pattern; do
        grep -E "If it is stuck, $pattern" out || return
    done
}

# deadlock MPI MISTAKE PATTERN...: after isolate. weft_stat must suspect those. The job is left running.
deadlock() {
    heading "A job on $1 that is deadlocked: $2"
    use_mpi "$1"
    compile mpi_deadlock
    "$util/mpi.sh" "$mpi" run -np 2 ./mpi_deadlock "$2" &>job.log &
    eventually suspects "${@:3}"
    jq -e 'all(.endpoints[]; .waiting != null) and (.endpoints | length == (unique_by([.id, .context]) | length))' \
        report >/dev/null || die "an endpoint is silent, or is there twice: $(<report)"
}

end_job() {
    pkill -KILL -x mpi_deadlock # in this test's own namespace
    wait
}
