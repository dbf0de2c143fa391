#!/usr/bin/env bash
# The same files on libfabric 2.6, which reads one of them too.
exec "$(dirname "$0")/configuration.sh" conda
