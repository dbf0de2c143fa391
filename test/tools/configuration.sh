#!/usr/bin/env bash
# Every setting works from libfabric.conf, as people type it, and a key there closes the endpoint.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

use_libfabric "${1:-system}"
isolate_on_loopback "${1:-system}"
unset FI_WEFT_IFACE

# The file is seen only in this test's mount namespace.
folder=/usr/local/etc
[[ ${1:-system} == system ]] || folder=$cache/openmpi5/etc
[[ -d $folder ]] || lacking "$folder does not exist"
mount -t tmpfs none "$folder"
conf=$folder/libfabric.conf
info=("${with_libfabric[@]}" weft_info)

# setting NAME FILTER
setting() {
    json_shows "[.settings[] | select(.name == \"FI_WEFT_$1\")][0] | $2"
}

# meet STATUS KEY: the listener has the file's key, and keeps it when the file is emptied. The caller
# has KEY, and does not see the file.
meet() {
    local status=0
    : >served
    FI_LOG_LEVEL=info "${info[@]}" --timeout 2s --listen 127.0.0.1:7471 &>served &
    eventually grep -q 'listening on' served
    : >"$conf"
    # shellcheck disable=SC2016 # for the inner shell
    FI_WEFT_KEY=$2 exits "$1" unshare --mount sh -c 'mount -t tmpfs none "$0" && exec "$@"' \
        "$folder" "${info[@]}" --timeout 2s --connect 127.0.0.1:7471
    wait $! || status=$?
    ((status == $1)) || die "the listener has ended with $status"
}

heading "Every setting"
printf '%s\r\n' $'\xef\xbb\xbfFI_WEFT_LINKS=tcp' '# FI_WEFT_PORTS=1' 'export FI_WEFT_PORTS="50000-50100"' \
    '  FI_WEFT_IFACE = lo  # for now' 'fi_weft_timeout=7s' "FI_WEFT_UNEXPECTED_MAX='1 MiB'" \
    'FI_WEFT_KEY = hush' 'FI_WEFT_SINGLE_COPY=Off' 'FI_PROVIDER_PATHS=of another' >"$conf"
exits 0 "${info[@]}" --json
json_shows "all(.settings[] | select(.meaning); .reason | startswith(\"$conf\"))"
json_shows '[.links[] | select(.verdict == "ok") | .name] == ["tcp"]'
for pair in IFACE=lo SINGLE_COPY=Off PORTS=50000-50100 TIMEOUT=7s 'UNEXPECTED_MAX=1 MiB'; do
    setting "${pair%=*}" ".value == \"${pair#*=}\""
done
setting KEY '.verdict == "warning" and (.fix | test("file:"))'
! grep hush out || die "a key is shown"

heading "The environment comes first, but an empty key does not open the endpoint"
FI_WEFT_TIMEOUT=9 FI_WEFT_KEY='' exits 0 "${info[@]}" --json
setting TIMEOUT '.value == "9" and .reason == "environment"'
setting KEY '.value != ""'

heading "A key in the file"
echo FI_WEFT_KEY=hush >"$conf"
meet 1 ''
says 'tcp +error'
! grep -v 'Read config variable' served | grep hush || die "weft has logged the key"

heading "A comment is no key"
echo 'FI_WEFT_KEY=  # to be filled in' >"$conf"
exits 0 "${info[@]}" --json
setting KEY '.value == ""'

heading "A key in a file of its own is never logged"
echo hush >key
echo "FI_WEFT_KEY=file:$PWD/key" >"$conf"
meet 0 hush
! grep hush served || die "the key was logged"

heading "What may have been meant as a key lets no endpoint open"
for line in 'FI_WEFT_KEY hush' 'FI_WEFT_KEY: hush' 'FI_WEFT_KEYFILE=hush' FI_WEFT_KEY=file:/nowhere \
    "export FI_WEFT_KEY=\$(echo hush)"; do
    echo "$line" >"$conf"
    exits 1 "${info[@]}"
    says 'endpoint +error'
    says 'libfabric.conf:1 +error|cannot read /nowhere'
    ! grep hush out log || die "a key is shown"
done
echo FI_WEFT_KEY=hush | iconv -t UTF-16 >"$conf"
exits 1 "${info[@]}" --hint type=rdm
says 'save it as UTF-8'

if [[ $libfabric != 1.17 ]]; then
    heading "libfabric's own settings"
    printf '%s\n' FI_PREFER_SYSCONFIG=1 FI_WEFT_TIMEOUT=7 FI_PROVIDER=weft >"$conf"
    FI_WEFT_TIMEOUT=9 FI_WEFT_KEY=hush FI_PROVIDER=tcp FI_LOG_LEVEL=info exits 0 "${info[@]}" --json
    setting TIMEOUT '.value == "7"'
    ! grep hush out log || die "a key is shown"
fi
