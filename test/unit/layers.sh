#!/usr/bin/env bash
# Includes point down the layers and form no cycle, the engine does no I/O, no link knows another,
# the programs stand on the public API alone, and no folder is too large to take in.
set -euo pipefail
cd "${WEFT_SOURCE:?}/prov/weft"

layers=(api worker cm coll engine link wire mem base) # from the top
most_files=40
status=0

complain() {
    echo "$*"
    status=1
}

# forbid FOLDER PATTERN RULE: no file in FOLDER may include a header that starts with PATTERN.
forbid() {
    local found
    [[ -d $1 ]] || complain "$1 does not exist"
    if found=$(grep -rnE --include='*.h' --include='*.cc' "^#include [\"<]($2)" "$1"); then
        complain "$3:"$'\n'"$found"
    fi
}

above=
for layer in "${layers[@]}"; do
    [[ -z $above ]] || forbid "$layer" "$above" "$layer/ includes a layer above it"
    above+=${above:+|}$layer/
done
for folder in */; do
    [[ "|$above|" == *"|$folder|"* ]] || complain "$folder is not one of the layers"
done

# The other rules go by these paths.
if found=$(grep -rnE --include='*.h' --include='*.cc' '^#include "' . | grep -vE "\"($above|config\.h)"); then
    complain "A header is not named from prov/weft:"$'\n'"$found"
fi

for link in link/*/; do
    for other in link/*/; do
        [[ $other == "$link" ]] || forbid "$link" "$other" "One link includes another"
    done
done
for layer in api worker cm; do
    # Of the verbs link, they may see only link.h and adapter.h.
    forbid $layer 'infiniband/|rdma/rdma_cma|link/verbs/([b-km-z]|a[^d])' "$layer/ reaches into the verbs link"
done
# The inline short path of shm is the one exception to link/link.h, and only these files have it.
if found=$(grep -rlE 'shm::|\.short_path' api worker cm |
    grep -vxE 'api/cq/completion_queue\.(h|cc)|worker/(data_path|poll_set|peer_sink)\.(h|cc)|cm/peers/peer_connection\.h|cm/endpoint_peers\.cc'); then
    complain "These know of the shm link:"$'\n'"$found"
fi
for layer in engine coll; do
    forbid $layer 'link/|base/(log|os/clock|os/fd|os/poller)\.h|chrono>|sys/socket|unistd' \
        "$layer/ must run in the simulator, with no link, clock or I/O"
done
forbid ../../util "\.\./|$above" "A program includes the provider's private headers"

# Prints "MODULE INCLUDED_MODULE" for each include. A module is x.h with x.cc.
dependencies() {
    grep -rE --include='*.h' --include='*.cc' '^#include "' "${layers[@]}" |
        sed -E 's/^(.*)\.(h|cc):#include "([^"]*)\.h".*/\1 \3/'
}
cycles=$(dependencies | tsort 2>&1 >/dev/null) ||
    complain "Modules include each other:"$'\n'"${cycles//tsort: /}"

# Only sources count, since a build in the source tree adds files.
while read -r count folder; do
    ((count <= most_files)) || complain "$folder has $count files, which is more than $most_files"
done < <(find . \( -name '*.h' -o -name '*.cc' -o -name '*.inc' -o -name '*.map' \) -printf '%h\n' | sort | uniq -c)

exit $status
