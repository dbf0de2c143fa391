"""The back end "weft" of torch.distributed. weft_torch(7) describes it.

PyTorch imports this module when a program asks for that back end.
"""

import atexit
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

_FOLDER = Path(__file__).parent


@contextlib.contextmanager
def _variables(**values: str) -> Iterator[None]:
    """Sets them for a while, so that they reach no program that this one starts."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _allowing_weft(providers: str) -> str:
    """Makes a value of FI_PROVIDER that was meant for MPI admit weft too."""
    names = [name for name in providers.removeprefix("^").split(",") if name.lower() != "weft"]
    if providers.startswith("^"):
        return "^" + ",".join(names)
    return ",".join([*names, "weft"])


def _load_extension() -> ModuleType:
    built_for = (_FOLDER / "torch_version").read_text().strip()
    if built_for != torch.__version__:
        raise ImportError(
            f"weft-torch was built for PyTorch {built_for}, and this is {torch.__version__}; "
            "install it again, with pip's --force-reinstall and --no-cache-dir"
        )

    paths = [str(_FOLDER), os.environ.get("FI_PROVIDER_PATH", "")]
    values = {"FI_PROVIDER_PATH": ":".join(filter(None, paths))}
    if providers := os.environ.get("FI_PROVIDER"):
        values["FI_PROVIDER"] = _allowing_weft(providers)
    # libfabric may bring PSM's libraries, which would take SIGINT and SIGTERM away from Python.
    with _variables(IPATH_NO_BACKTRACE="1", HFI_NO_BACKTRACE="1", **values):
        extension = importlib.import_module("._C", __name__)
        extension.load_providers()
    return extension


_extension = _load_extension()


def _close_all() -> None:
    # After an exception, the other ranks may never start what this one has.
    _extension.close_all(not hasattr(sys, "last_value"))


def _create_backend(group: Any, options: object) -> Any:
    if options is not None:
        raise ValueError("the weft back end takes no pg_options")
    # The other ranks would take a process that exits with a group open for dead. This is done
    # for each group, since multiprocessing clears the handlers in its children.
    atexit.unregister(_close_all)
    atexit.register(_close_all)
    return _extension.create_backend(group)


def register() -> None:
    """Makes the back end known to PyTorch, which calls this through the package's entry point."""
    dist.Backend.register_backend(
        "weft", _create_backend, extended_api=True, devices=["cpu", "cuda"]
    )
