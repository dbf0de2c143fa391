#!/usr/bin/env bash
# The same on Debian 13's Open MPI 5.
exec "$(dirname "$0")/components.sh" openmpi5-debian
