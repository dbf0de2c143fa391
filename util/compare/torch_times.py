"""Times Gloo and weft, which take turns in one job under torchrun. pytorch.sh runs it.

Arguments: ROUNDS WORK..., where a work is allreduce:BYTES or step:TOKENS. Rank 0 prints
"ROUND BACKEND WORK NANOSECONDS", with the mean of a turn.
"""

import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn

SECONDS_OF_A_TURN = 0.3
Work = Callable[[], object]


def allreduce(size: int, group: dist.ProcessGroup) -> Work:
    values = torch.zeros(size // 4)
    return lambda: dist.all_reduce(values, group=group)


def training_step(tokens: int, group: dist.ProcessGroup) -> Work:
    """The model has 50 MB of weights, and each rank one sequence of that length."""
    layer = nn.TransformerEncoderLayer(d_model=512, nhead=8, batch_first=True)
    model = nn.parallel.DistributedDataParallel(
        nn.TransformerEncoder(layer, 4), process_group=group
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs, wanted = torch.randn(2, 1, tokens, 512)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), wanted).backward()
        optimizer.step()

    return step


def seconds_for(work: Work, repeats: int) -> float:
    """At the slowest rank, for each repeat."""
    dist.barrier()
    work()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    took = torch.tensor(time.perf_counter() - start, dtype=torch.float64)
    dist.all_reduce(took, dist.ReduceOp.MAX)
    return took.item() / repeats


def main() -> None:
    dist.init_process_group("gloo")
    groups = {name: dist.new_group(backend=name) for name in ("gloo", "weft")}
    for name in sys.argv[2:]:
        kind, size = name.split(":")
        turns = []
        for backend, group in groups.items():
            assert isinstance(group, dist.ProcessGroup)
            work = {"allreduce": allreduce, "step": training_step}[kind](int(size), group)
            turns.append((backend, work, max(round(SECONDS_OF_A_TURN / seconds_for(work, 3)), 3)))
        for round_number in range(int(sys.argv[1])):
            for backend, work, repeats in turns[:: -1 if round_number % 2 else 1]:
                seconds = seconds_for(work, repeats)
                if dist.get_rank() == 0:
                    print(round_number, backend, kind, size, round(seconds * 1e9))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
