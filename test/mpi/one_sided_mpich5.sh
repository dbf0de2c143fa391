#!/usr/bin/env bash
# The same one-sided checks on MPICH 5 and libfabric 2.6.
exec "$(dirname "$0")/one_sided.sh" mpich5
