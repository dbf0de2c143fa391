#!/usr/bin/env bash
# Includes point down the layers, the engine knows no link, no link knows another, and the programs
# stand on the public API alone.
set -euo pipefail
cd "${WEFT_SOURCE:?}/prov/weft"

status=0

# forbid FOLDER PATTERN: no file in FOLDER may include a header that starts with PATTERN.
forbid() {
    [[ -d $1 ]] || {
        echo "$1 does not exist"
        exit 1
    }
    if grep -rnE --include='*.h' --include='*.cc' "^#include [\"<](\.\./|$2)" "$1"; then
        status=1
    fi
}

forbid base 'api/|coll/|engine/|link/|wire/'
forbid wire 'api/|coll/|engine/|link/'
forbid link 'api/|coll/|engine/'
forbid link/shm 'link/(tcp|udp|verbs)/'
forbid link/tcp 'link/(shm|udp|verbs)/'
forbid link/udp 'link/(shm|tcp|verbs)/'
forbid link/verbs 'link/(shm|tcp|udp)/'
# Of the verbs link, the API may see only link.h and adapter.h.
forbid api 'infiniband/|rdma/rdma_cma|link/verbs/([b-km-z]|a[^d])'
forbid engine 'api/|coll/|link/|base/(clock|fd|log|poller)\.h|chrono>|sys/socket|unistd'
forbid coll 'api/|link/|base/(clock|fd|log|poller)\.h|chrono>|sys/socket|unistd'
forbid ../../util 'api/|base/|coll/|engine/|link/|wire/'
exit $status
