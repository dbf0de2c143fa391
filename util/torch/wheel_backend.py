"""Builds the wheel for pip (PEP 517): make stages the package, and this packs it.

The extension must fit the very PyTorch that it will run in, so the build takes the one that is
installed, where a usual back end would fetch another. "pip install -C build-dir=FOLDER" takes a
build that has been configured with --with-torch.
"""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

# Of a checkout in which weft has been built. The rest is copied, and so stays as it is.
BUILT = shutil.ignore_patterns(
    *(".git", ".deps", ".libs", "*.o", "*.lo", "*.la", "*.a", "*.fb.h", "*.pb.*"),
    *("Makefile", "config.h", "config.status", "stamp-h1"),
)
SOURCES = ("include", "man", "prov", "test", "util", "build-aux")

METADATA = """\
Metadata-Version: 2.1
Name: weft-torch
Version: {version}
Summary: A torch.distributed back end over shared memory, RDMA and TCP
License: MIT
"""
WHEEL = "Wheel-Version: 1.0\nGenerator: weft\nRoot-Is-Purelib: false\nTag: {tag}\n"
ENTRY_POINTS = "[torch.distributed.backends]\nweft = weft_torch:register\n"


def run(*command: str | Path) -> None:
    # These two are how pip hides the installed packages from a build.
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE") if "pip-build-env" in str(sys.path) else ()
    variables = {name: value for name, value in os.environ.items() if name not in hiding}
    if subprocess.run(command, env=variables, check=False).returncode != 0:
        sys.exit("weft-torch cannot be built; weft_torch(7) lists what that needs")


def build_from_scratch(scratch: Path) -> Path:
    source = scratch / "source"
    left_out = [entry.name for entry in Path().iterdir() if entry.is_dir()]
    shutil.copytree(
        ".",
        source,
        ignore=lambda folder, names: {
            *BUILT(folder, names),
            *(name for name in left_out if folder == "." and name not in SOURCES),
        },
    )
    run(
        *(source / "util/scripts/build.sh", scratch / "build"),
        *(f"--with-torch={sys.executable}", "--enable-group"),
        *("--disable-programs", "--without-openmpi", f"CXXFLAGS={os.getenv('CXXFLAGS', '-O2')}"),
        *("--", "torch-package"),
    )
    return scratch / "build"


def pack(package: Path, wheel_directory: Path) -> str:
    match = re.search(r"AC_INIT\(\[weft\], \[(.*)\]\)", Path("configure.ac").read_text())
    assert match
    name = f"weft_torch-{match[1]}"
    python = "cp" + sysconfig.get_config_var("py_version_nodot")
    tag = f"{python}-{python}{sys.abiflags}-{sysconfig.get_platform().replace('-', '_')}"

    files = {f"weft_torch/{path.name}": path.read_bytes() for path in package.iterdir()}
    info = f"{name}.dist-info"
    files[f"{info}/METADATA"] = METADATA.format(version=match[1]).encode()
    files[f"{info}/WHEEL"] = WHEEL.format(tag=tag).encode()
    files[f"{info}/entry_points.txt"] = ENTRY_POINTS.encode()
    files[f"{info}/COPYING"] = Path("COPYING").read_bytes()
    record = ""
    with zipfile.ZipFile(wheel_directory / f"{name}-{tag}.whl", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record += f"{path},sha256={digest.decode()},{len(content)}\n"
        wheel.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return f"{name}-{tag}.whl"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        if given := (config_settings or {}).get("build-dir"):
            build = Path(given)
            run("make", "--silent", "-C", build, "torch-package")
        else:
            build = build_from_scratch(Path(scratch))
        return pack(build / "util/torch/package", Path(wheel_directory))
