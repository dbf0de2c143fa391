#!/usr/bin/env bash
# The same checks of one-sided calls on Open MPI 4.1.
exec "$(dirname "$0")/one_sided.sh" openmpi4
