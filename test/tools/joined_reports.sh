#!/usr/bin/env bash
# weft_stat --join names a cycle only where there is one, and trusts nothing in a report.
# shellcheck disable=SC2016 # The variables in quotes are jq's.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

# make_up FILTER
make_up() {
    jq -n -L "$top/test/tools" "include \"reports\"; $1"
}

# finds KINDS PROCESSES: those findings and no others. The table is left in ./out.
finds() {
    make_up "[$2] | report" >report
    exits 0 weft_stat --join --json report
    json_shows "[.findings[].kind] | join(\" \") == \"$1\""
    exits 0 weft_stat --join report
}

zero='process(0; 3)' one='process(1; 3)' two='process(2; 3)'
pair="($zero | receives(1)), ($one | receives(0))"

heading "Cycles, and what only looks like one"
finds cycle "$pair"
finds cycle "$zero | receives(0)"
says 'a process of solver waits for itself'
finds cycle "$pair, ($two | receives(0))"
says '2 processes of solver wait for each other'
finds hold-up "($zero | receives(1) | receives(2)), ($one | receives(0)), ($two | computes)"
says 'solver waits for rank 2 on node2 \(pid 3\), which is not waiting in weft'
says '^  ranks 0-1 are in a receive with tag 7$'
finds hold-up "($zero | receives(1)), ($one | .waiting = null)"
says 'which does not answer'
finds '' "($zero | receives(1)), ($one | receives(0) | .waiting.activity = \"moving\")"
finds hold-up "($zero | receives(1) | .waiting.receive_count = 500), ($one | receives(0))"

heading "Reports from before and after a message do not fit together"
finds '' "($zero | receives(1) | has_counted(1; 0; 4)), ($one | receives(0) | has_counted(0; 5; 0))"
finds cycle "($zero | receives(1) | has_counted(1; 0; 5)), ($one | receives(0) | has_counted(0; 5; 0))"

heading "A wildcard can be met by any rank of its own job"
wild="($zero | receives(null)), ($one | receives(0))"
finds hold-up "$wild"
says 'any other process, which is not in this view'
finds hold-up "$wild, ($two | computes)"
finds standstill "$wild, ($two | receives(1)), (process(100002; 3) | computes)"
finds hold-up "$wild, (process(100002; 3) | receives(100002) | computes)"

heading "A send waits only while its receiver holds it up"
finds cycle "($zero | sends(1)), ($one | holds_up(0) | receives(0))"
says 'rank 0 .*, in a send with tag 9, waits for rank 1 '
finds '' "($zero | sends(1)), ($one | receives(0))"

heading "Collectives"
barrier='"0xfffffff0"'
finds 'cycle mismatch' "($zero | receives(1; $barrier) | receives(null)), ($one | receives(0)), ($two | computes)"
says '^  rank 0 .* is in MPI_Barrier on MPI_COMM_WORLD$'
finds 'cycle mismatch' "($zero | is_in(\"join\"; 4; 1)), ($one | is_in(\"allreduce\"; 0; 0))"
says "^  rank 0 .* is in the join for weft's first collective on communicator 4\$"
says "^  rank 1 .* is in weft's allreduce on MPI_COMM_WORLD\$"
finds cycle "($zero | receives(1; \"0x80000000\") | .waiting.receives[0].ignore = \"0x7fffffff\"), ($one | receives(0))"
says 'rank 0 .*, in a receive with any tag, '
finds hold-up "($zero | receives(1; $barrier)), ($one | receives(2; \"0xffffffef\")), ($two | computes)"

heading "Streams as ssh, pdsh and srun --label leave them"
make_up "[$zero | receives(1)] | report" >a
make_up "[$one | receives(0)] | report" >b
make_up "[$zero | computes] | report" >older
weft_stat --join a b >expected
grep -q cycle expected
cat older a b | weft_stat --join | diff expected -
paste -d '\n' <(sed 's/^/node0.example: /' a) <(sed 's/^/ 1: /' b) | weft_stat --join - | diff expected -
weft_stat --join --json a b | weft_stat --join | diff expected -

heading "Names stay text"
finds cycle "($zero | receives(1)), ($one | receives(0) | (.host, .command) = \"\\u001b[2J\\nforged\")"
! grep -E $'\e|^forged' out || die "a report's bytes have reached the terminal"

heading "Damaged and foreign reports"
# refuses PATTERN: the text on stdin.
refuses() {
    cat >bad
    exits 1 weft_stat --join a bad
    says "^weft_stat: bad: .*$1"
}
refuses 'it is empty' </dev/null
head -c 300 a | refuses 'report 1: it is not whole JSON'
cat a - <<<'node3: Connection refused' | refuses 'the lines of node3: report 1: it is not whole JSON'
cat a - <<<'{"nodes": []}' | refuses 'report 2: it is not a report of weft_stat'
printf '%0100000d' 0 | tr 0 '[' | refuses 'it is not whole JSON'
jq '.format = 2' a | refuses 'it is from weft_stat 1.0, whose format is another'
jq 'del(.endpoints[].waiting)' a | refuses 'make it with weft_stat --waiting --json'
jq '.endpoints[0].rank = -1' a | refuses '"rank" is not a whole number'
jq '.endpoints[0].pid = 3000000000' a | refuses '"pid" is not a whole number'
jq '.endpoints[0].waiting.receives[0].tag = "0x"' a | refuses '"tag" is not a hexadecimal number'
jq '.endpoints[0].waiting = 5' a | refuses '"activity" is missing'
exits 1 weft_stat --join absent
says 'absent: cannot open it: No such file'
exits 1 weft_stat --join .
says 'cannot read it: Is a directory'
make_up '[] | report' >none
exits 3 weft_stat --join none

heading "Ten thousand ranks"
make_up 'range(0; 10000; 100) | [range(.; . + 100) as $rank | process($rank; 10000)
    | receives(($rank + 1) % 10000; if $rank == 17 then "0xffffffef" else "0xfffffff0" end)] | report' >many
exits 0 timeout 60 weft_stat --join many
says '10000 processes of solver wait for each other in a cycle'
says '^  rank 17 .* is in MPI_Bcast on MPI_COMM_WORLD$'
says '^  ranks 0-16, 18-9999 are in MPI_Barrier on MPI_COMM_WORLD$'
