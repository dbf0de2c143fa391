#!/usr/bin/env bash
# pip builds weft-torch from nothing, by way of a git URL, and a job runs on it with no variable set.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need git
[[ -x $torch_python ]] || lacking "PyTorch is missing: put micromamba on PATH and run util/scripts/conda.sh"
isolate_on_loopback "$@"
unset FI_PROVIDER FI_PROVIDER_PATH FI_WEFT_IFACE IPATH_NO_BACKTRACE

# As in a clone, there is no configure script.
cp -a "$top" clone
rm -r clone/{configure,Makefile.in,aclocal.m4,build-aux}
git -C clone init --quiet
git -C clone add .
git -C clone -c user.name=weft -c user.email=weft@localhost commit --quiet --message weft

"$torch_python" -m venv --system-site-packages venv
CXXFLAGS=-O0 quietly venv/bin/python -m pip install --no-index "git+file://$PWD/clone"
rm -rf clone
exits 0 venv/bin/python -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 \
    --max-restarts 1 "$top/test/torch/restart.py"
says '^attempt 1 has 2 ranks$'
