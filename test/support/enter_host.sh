#!/usr/bin/env bash
# Stands in for ssh: runs a command on a host whose namespaces are bound to files in WEFT_HOSTS.
#
# Usage: enter_host.sh HOST COMMAND...
set -euo pipefail

exec nsenter --net="$WEFT_HOSTS/$1.net" --uts="$WEFT_HOSTS/$1.uts" sh -c "${*:2}"
