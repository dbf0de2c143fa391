#!/usr/bin/env bash
# weft_verbs_report without adapters: its messages, its launcher, and how it takes steps that fail.
# test/verbs/report.sh runs it on RDMA devices.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need ps
[[ -x $build/util/weft_verbs_report ]] || lacking "weft was built without verbs"

# reports PATTERN...
reports() {
    local pattern
    for pattern; do
        grep -Eq -- "$pattern" report.md || die "/$pattern/ is not in: $(<report.md)"
    done
}

# refuses PATTERN ARGUMENT...
refuses() {
    exits 2 weft_verbs_report "${@:2}"
    says "$1"
}

heading "Bad arguments"
refuses 'name one other host'
refuses 'name one other host' one two
refuses '"-oOption" is not the name of a host' -- -oOption
refuses 'one host too many' --listen 0 other
refuses 'names no host' --connect 7471
refuses '--listen excludes --quick' --listen 0 --quick
refuses '--launcher: it is empty' --launcher ' ' other
refuses '--timeout: ' --timeout soon other
refuses 'cannot write absent/report.md: No such file' --launcher false --output absent/report.md other
[[ -z $(compgen -G '*.md') ]] || die "a refusal has left a report"

heading "A launcher that fails"
exits 1 weft_verbs_report --output report.md --launcher ./absent other
says 'cannot run ./absent: No such file'
reports 'A check failed' 'FAILED .* did not start .* on other'
printf '#!/bin/sh\necho $$ >pid; exec sleep 600\n' >silent
chmod +x silent
exits 1 weft_verbs_report --output report.md --launcher ./silent --timeout 200ms other
says 'did not answer in time'
[[ ! -d /proc/$(<pid) ]] || die "the launcher is still there"

heading "No adapter"
# Like ssh, it has a banner and a bare environment, and gives the command to a shell.
cat >launcher <<'END'
#!/bin/sh
printf %s "$1" >host
shift
printf 'Welcome\nto a prompt> '
exec env -i PATH="$PATH" sh -c "$*"
END
chmod +x launcher
export FI_WEFT_KEY=very-secret
# shellcheck disable=SC2016 # It must stay text.
odd='a b'\''"$(touch ran);`touch ran`'
mkdir "$odd"
cp "$build"/util/weft_{verbs_report,info} "$odd"
exits 1 "./$odd/weft_verbs_report" --output report.md --launcher ./launcher "$odd"
[[ $(<host) == "$odd" && ! -e ran ]] || die "a shell has read the host's name or the path"
says 'no RDMA port that it can use on either host'
reports '^## The second host' 'ulimit -l' 'userfaultfd \| (allowed|denied)' 'on libfabric [0-9]'
(($(grep -cE 'FI_WEFT_IFACE +ok +lo' report.md) == 2)) || die "the settings were not passed on"
! grep "$FI_WEFT_KEY" report.md || die "the report has the key"

heading "By hand"
weft_verbs_report --listen 127.0.0.1:0 2>served &
eventually grep -q listening served
exits 1 weft_verbs_report --output report.md --connect "$(grep -oE '127.0.0.1:[0-9]+' served)"
wait $!
reports '^## The second host' 'Both sides ran on one machine'

heading "Steps that fail"
# These stand-ins make loopback pass for an adapter. TCP then carries the data.
mkdir fake
cp "$build/util/weft_verbs_report" fake
cat >fake/weft_info <<END
#!/bin/sh
[ \$# != 0 ] || echo "  fake0:1  ok  RoCE, 1 Mb/s, MTU 1024, lo 127.0.0.1"
exec ${build@Q}/util/weft_info "\$@"
END
cat >fake/weft_bench <<END
#!/bin/sh
echo "weft: peer 1 (weft://0123abcd): is in trouble" >&2
export FI_WEFT_LINKS=tcp
if [ -e hang ]; then
    sleep 600 &
    echo \$\$ \$! >>pids
    echo "weft_bench: listening on 127.0.0.1:0" >&2
    wait
fi
exec ${build@Q}/util/weft_bench "\$@"
END
chmod +x fake/weft_{info,bench}
fake=(fake/weft_verbs_report --quick --output report.md --launcher ./launcher other)

exits 1 "${fake[@]}"
reports 'link connects \| FAILED' 'arrives right \| ok' 'TCP none \| FAILED \| 0 B on verbs' \
    'beside verbs;ofi_rxm \| left out' '\| ok \| weft alone' '^\| get \| 1 MiB \| [0-9]' 'weft://\.\.\.\)'
! grep -E "0123abcd|$FI_WEFT_KEY" report.md || die "the report has a secret"

all_have_ended() {
    ! ps -o state= -p "$(xargs <pids)" | grep -v Z
}

heading "Steps that hang"
touch hang
exits 1 "${fake[@]}" --timeout 2s
reports 'arrives right \| FAILED .* did not end within 2' 'fetch-add \| FAILED'
eventually all_have_ended

both_hang() {
    (($(wc -l <pids) == 2))
}

for signal in INT TERM; do
    heading "SIG$signal"
    : >pids
    env --default-signal "${fake[@]}" 2>log &
    eventually both_hang
    kill -$signal $!
    ! wait $! || die "the status is 0"
    reports 'FAILED \| stopped by a signal' '^## The second host'
    eventually all_have_ended
done
