"""Runs cases in forked ranks, which saves each of them importing PyTorch, and reports as cmocka."""

import contextlib
import multiprocessing
import os
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from datetime import timedelta

import torch
import torch.distributed as dist

Case = Callable[[], None]
SECONDS_FOR_A_CASE = 120

forking = multiprocessing.get_context("fork")
_cases: dict[str, Case] = {}


def case(function: Case, name: str = "") -> Case:
    _cases[name or function.__name__] = function
    return function


def on_ranks(
    size: int,
    body: Callable[[int], None],
    timeout: float = 60,
    statuses: dict[int, int] | None = None,
    variables: dict[str, str] | None = None,
) -> None:
    """Runs the body in a group on weft. A rank must end with 0, unless `statuses` has another."""

    def run(rank: int, file: str) -> None:
        os.environ.update(variables or {})
        torch.set_num_threads(1)
        store = dist.FileStore(file)
        dist.init_process_group("weft", store=store, rank=rank, world_size=size)
        dist.set_timeout(timedelta(seconds=timeout))
        body(rank)

    with tempfile.TemporaryDirectory() as folder:
        ranks = [forking.Process(target=run, args=(r, f"{folder}/store")) for r in range(size)]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + SECONDS_FOR_A_CASE
        for process in ranks:
            process.join(max(deadline - time.monotonic(), 0))
        ended = [process.exitcode for process in ranks]
        for process in ranks:
            process.kill()
    assert ended == [(statuses or {}).get(rank, 0) for rank in range(size)], ended


@contextlib.contextmanager
def raises(pattern: str, kind: type[BaseException] = RuntimeError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), f"/{pattern}/ is not in: {error}"
    else:
        raise AssertionError(f"nothing like /{pattern}/ was raised")


def check_carries_on(group: dist.ProcessGroup | None = None) -> None:
    count = torch.ones(1)
    dist.all_reduce(count, group=group)
    assert count.item() == dist.get_world_size(group)


def main() -> None:
    """Runs the cases whose names have the first argument in them."""
    chosen = {name: run for name, run in _cases.items() if "".join(sys.argv[1:2]) in name}
    assert chosen, "no case has that in its name"
    # PyTorch finds the back end by itself. This only loads it before the forks.
    dist.is_backend_available("weft")
    failures = 0
    for name, run in chosen.items():
        print(f"[ RUN      ] {name}", flush=True)
        try:
            run()
            print(f"[       OK ] {name}", flush=True)
        except Exception:
            traceback.print_exc()
            print(f"[  FAILED  ] {name}", flush=True)
            failures += 1
    sys.exit(failures > 0)
