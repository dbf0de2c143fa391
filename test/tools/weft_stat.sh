#!/usr/bin/env bash
# weft_stat shows a running job's traffic, and says why an MPI job is stuck.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need pkill
isolate_on_loopback "$@" # so that it sees only these processes, and they end with the test

exits 3 weft_stat
says 'no process .* has a weft endpoint'
exits 3 weft_stat 999999
says 'there is no process 999999'
exits 2 weft_stat a.out
says 'not a process id'

deadlock openmpi4 tag 'the tags do not match: a receive from rank 1 waits for tag 7\b.* has sent tag 8\b'
exits 0 weft_stat --waiting --json
json_shows '[.endpoints[] | select(.backlog.messages > 0)] | length == 1 and (.[0] | .rank == 0
    and .backlog == {messages: 1, bytes: 4} and ([.peers[] | select(.backlog.messages == 1) | .rank] == [1])
    and (.waiting.messages[0].tag | endswith("8")))'
pid=$(jq '[.endpoints[] | select(.rank == 0)][0].pid' out)
exits 0 weft_stat --prometheus "$pid"
says "^weft_backlog_bytes\\{pid=\"$pid\",command=\"mpi_deadlock\",rank=\"0\",.*\\} 4\$"
says "^weft_peer_connected\\{.*,peer_rank=\"1\",peer_host=\"$HOSTNAME\"\\} 1\$"
says '^# TYPE weft_peer_unexpected_total counter$'

heading "A stopped process still shows its counters"
kill -STOP "$pid"
exits 0 weft_stat --waiting "$pid"
says 'may be stopped'
exits 0 weft_stat --interval 1ms "$pid"
says 'rank 1 .* shm .* 1 \(4 B\) '

heading "A page of nonsense harms no reader"
page=$(find "/proc/$pid/fd" -lname '/memfd:weft-counters*' -print -quit)
yes $'\e[2J"\\\xff' | dd of="$page" bs=8 seek=1 count=150k iflag=fullblock conv=notrunc status=none || true
for view in --once --json --prometheus; do
    exits 0 weft_stat --interval 1ms $view "$pid"
    ! grep $'\e' out || die "the page's bytes have reached the output"
done

heading "Another user sees nothing"
may_change_user() {
    setpriv --reuid=65534 --regid=65534 --clear-groups true 2>/dev/null
}
if may_change_user; then
    exits 3 as_nobody weft_stat
    exits 1 as_nobody weft_stat "$pid"
    says 'only by its own user or by root'
fi
end_job

heading "Traffic, live and for programs"
mount -t tmpfs shm /dev/shm
mkdir home
export HOME=$PWD/home TMPDIR=$PWD/home XDG_RUNTIME_DIR=$PWD/home
on_terminal "weft_bench --tests bandwidth --rounds 60 --turn 50ms weft,FI_WEFT_LINKS=tcp" &
mkdir watcher && cd watcher
is_moving() {
    weft_stat --json --interval 100ms |
        jq -e 'any(.endpoints[].peers[]; .link == "tcp" and .connected and .rates.bytes_sent > 0 and .pid != null)'
}
eventually is_moving
(sleep 0.6 && echo q) | TERM=xterm timeout 20 script --quiet --return --command \
    "stty cols 70 rows 24; weft_stat --interval 100ms && stty -a" /dev/null >out 2>log
(($(grep -c 'q ends it' out) > 1)) || die "the live view was not drawn again: $(<out)"
says 'weft_bench [0-9]+.* tcp '
says ' icanon '
! grep SENDS out || die "a column is shown that does not fit"
cd ..
wait
says '\[#+\.*\] [0-9]+%, [0-9]+ s left: bandwidth'
[[ -z $(find home /dev/shm watcher -mindepth 1 ! -name out ! -name log) ]] || die "files are left behind"

heading "More endpoints in one process than one counters file holds"
weft_bench --tests silent --silent 300 --rounds 10000 --turn 20ms --timeout 120s weft >/dev/null &
shows_all_endpoints() {
    weft_stat --json --interval 1ms | jq -e '[.endpoints[] | select(any(.links[]; .counters.messages_sent > 0))]
        | group_by(.pid) | any(map(.id) | unique | length > 300)'
}
eventually shows_all_endpoints
exits 0 weft_stat --waiting --json
json_shows '.endpoints | length > 300 and all(.waiting != null)'
kill $!

may_change_user || lacking "the rest has passed, but changing the user needs root"
