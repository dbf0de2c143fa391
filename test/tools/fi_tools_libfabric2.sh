#!/usr/bin/env bash
# The same programs and the same plugin, on libfabric 2.6.
exec "$(dirname "$0")/fi_tools.sh" conda
