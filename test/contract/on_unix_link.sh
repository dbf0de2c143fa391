#!/usr/bin/env bash
# A link that the provider has never heard of plugs in through link/link.h, and keeps the contract.
set -euo pipefail

in_halves=$(realpath "$(dirname "$0")/../support/in_halves.sh")
cd "${WEFT_BUILD:?run this test through make check}/test"
FI_PROVIDER_PATH=$PWD/contract/unix_link/.libs WEFT_TEST_LINK=unix exec "$in_halves" ./contract_test unix/
