# shellcheck shell=bash
# Installs weft-torch with pip, on a host whose only interface is lo. No variable leads to the plugin.

. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

[[ -f $build/util/torch/_C.la ]] ||
    lacking "configure lacked --with-torch; util/check.sh gives it if micromamba is on PATH"
isolate_on_loopback "$@"
install_weft_torch "$scratch/site"
export GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

# expect_link LINK: by ./log, which has FI_LOG_LEVEL=info, all messages between ranks took that one.
expect_link() {
    local used
    used=$("$util/scripts/traffic.sh" messages_sent <log | awk '$1 != "self" && $3 > 0 { print $1 }')
    [[ $used == "$1" ]] || die "the traffic took '$used', not $1"
}
