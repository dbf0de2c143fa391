"""Prints, as shell assignments for configure, how to build against this Python's PyTorch."""

import shlex
import sys
import sysconfig
from pathlib import Path

import torch
from torch.utils import cpp_extension

# The back end overrides calls that have these names since then.
OLDEST = (2, 14)


def main() -> None:
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST:
        sys.exit(f"weft needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, not {torch.__version__}")
    includes = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    # By their paths, since a conda environment's folder has other libraries than weft's own.
    folder = Path(torch.__file__).parent / "lib"
    libraries = [folder / f"lib{name}.so" for name in ("torch_python", "torch_cpu", "c10")]
    for name, value in {
        "TORCH_VERSION": torch.__version__,
        "TORCH_CFLAGS": " ".join(f"-isystem {shlex.quote(path)}" for path in includes),
        "TORCH_LIBS": " ".join(f"-Wl,{shlex.quote(str(path))}" for path in libraries),
    }.items():
        print(f"{name}={shlex.quote(value)}")


if __name__ == "__main__":
    main()
