#!/usr/bin/env bash
# The same one-sided checks on Intel MPI and the libfabric that it brings.
exec "$(dirname "$0")/one_sided.sh" intel
