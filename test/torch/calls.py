"""Every call of torch.distributed gives what it gives on Gloo, on 1 to 4 ranks.

Gloo always gets dense tensors, and a wider type where it lacks one. The values are small whole
numbers, so the order of a sum does not show.
"""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from harness import case, main, on_ranks
from torch import Tensor
from torch.distributed import ReduceOp

warnings.simplefilter("ignore", FutureWarning)  # of the coalesced calls


@dataclass
class Run:
    """One way to make a call."""

    group: dist.ProcessGroup
    dtype: torch.dtype = torch.float32
    op: Any = ReduceOp.SUM
    columns: int = 3
    is_strided: bool = False
    ending: str = "block"
    tensors_made: int = 0

    @property
    def rank(self) -> int:
        return self.group.rank()

    @property
    def size(self) -> int:
        return self.group.size()

    @property
    def last(self) -> int:
        return self.size - 1

    def tensor(self, rows: int = 2) -> Tensor:
        """Its values differ with the rank, and with how many came before."""
        self.tensors_made += 1
        seed = torch.Generator().manual_seed(100 * self.tensors_made + self.rank)
        highest = 2 if self.dtype == torch.bool else 3
        values = torch.randint(highest, (rows, self.columns), generator=seed)
        values = (values * (1 - 1j) if self.dtype.is_complex else values).to(self.dtype)
        if not self.is_strided:
            return values
        return torch.empty((self.columns, 2 * rows), dtype=self.dtype).t()[::2].copy_(values)

    def tensors(self) -> list[Tensor]:
        return [self.tensor() for _ in range(self.size)]

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        work = function(*arguments, group=self.group, async_op=self.ending != "block", **options)
        if self.ending == "wait":
            work.wait()
        elif self.ending == "future":
            (work if isinstance(work, torch._C.Future) else work.get_future()).wait()
        elif self.ending == "barrier":
            dist.barrier(self.group)


# ---- Each returns the tensors that the call has written, or must have left alone.


def all_reduce(run: Run) -> list[Tensor]:
    run.call(dist.all_reduce, values := run.tensor(), run.op)
    return [values]


def all_reduce_coalesced(run: Run) -> list[Tensor]:
    run.call(dist.all_reduce_coalesced, values := [run.tensor(1), run.tensor(3)], run.op)
    return values


def reduce(run: Run) -> list[Tensor]:
    run.call(dist.reduce, values := run.tensor(), op=run.op, group_dst=run.last)
    return [values] if run.rank == run.last else []


def reduce_scatter(run: Run) -> list[Tensor]:
    inputs = [run.tensor(rank + 1) for rank in range(run.size)]
    run.call(dist.reduce_scatter, own := run.tensor(run.rank + 1), inputs, run.op)
    return [own]


def reduce_scatter_single(run: Run) -> list[Tensor]:
    own, whole = run.tensor(), run.tensor(2 * run.size)
    run.call(dist.reduce_scatter_single, own, whole, run.op)
    return [own, whole]


def reduce_scatter_in_place(run: Run) -> list[Tensor]:
    whole = run.tensor(2 * run.size)
    run.call(dist.reduce_scatter_single, own := whole.chunk(run.size)[run.rank], whole)
    return [own]


def broadcast(run: Run) -> list[Tensor]:
    run.call(dist.broadcast, values := run.tensor(), group_src=run.last)
    return [values]


def all_gather(run: Run) -> list[Tensor]:
    run.call(dist.all_gather, outputs := run.tensors(), own := run.tensor())
    return [*outputs, own]


def all_gather_single(run: Run) -> list[Tensor]:
    run.call(dist.all_gather_single, whole := run.tensor(2 * run.size), run.tensor())
    return [whole]


def all_gather_in_place(run: Run) -> list[Tensor]:
    whole = run.tensor(2 * run.size)
    run.call(dist.all_gather_single, whole, whole.chunk(run.size)[run.rank])
    return [whole]


def all_gather_coalesced(run: Run) -> list[Tensor]:
    outputs = [[run.tensor(1), run.tensor(3)] for _ in range(run.size)]
    run.call(dist.all_gather_coalesced, outputs, [run.tensor(1), run.tensor(3)])
    return [tensor for of_rank in outputs for tensor in of_rank]


def gather(run: Run) -> list[Tensor]:
    outputs = run.tensors() if run.rank == run.last else []
    run.call(dist.gather, run.tensor(), outputs, group_dst=run.last)
    return outputs


def gather_single(run: Run) -> list[Tensor]:
    whole = run.tensor(2 * run.size) if run.rank == run.last else None
    if dist.get_backend(run.group) == "weft":  # Gloo lacks it.
        run.call(dist.gather_single, run.tensor(), whole, group_dst=run.last)
    else:
        blocks = None if whole is None else list(whole.chunk(run.size))
        run.call(dist.gather, run.tensor(), blocks, group_dst=run.last)
    return [] if whole is None else [whole]


def scatter(run: Run) -> list[Tensor]:
    inputs = run.tensors() if run.rank == run.last else []
    run.call(dist.scatter, own := run.tensor(), inputs, group_src=run.last)
    return [own]


def all_to_all(run: Run) -> list[Tensor]:
    run.call(dist.all_to_all, outputs := run.tensors(), run.tensors())
    return outputs


def all_to_all_single(run: Run) -> list[Tensor]:
    run.call(dist.all_to_all_single, output := run.tensor(run.size), run.tensor(run.size))
    return [output]


def all_to_all_uneven(run: Run) -> list[Tensor]:
    sent = [(2 * run.rank + to) % 3 for to in range(run.size)]
    received = [(2 * sender + run.rank) % 3 for sender in range(run.size)]
    output, source = run.tensor(sum(received)), run.tensor(sum(sent))
    if dist.get_backend(run.group) == "weft" and run.ending == "wait":  # Gloo has no such lists.
        run.call(dist.all_to_all, list(output.split(received)), list(source.split(sent)))
    else:
        run.call(dist.all_to_all_single, output, source, received, sent)
    return [output]


def coalescing_manager(run: Run) -> list[Tensor]:
    wholes = [run.tensor(rows * run.size) for rows in (1, 2)]
    blocks = [run.tensor(rows) for rows in (1, 2)]
    with dist._coalescing_manager(run.group):
        for whole, block in zip(wholes, blocks, strict=True):
            dist.reduce_scatter_single(block, whole, group=run.group)
    with dist._coalescing_manager(run.group):
        for whole, block in zip(wholes, blocks, strict=True):
            dist.all_gather_single(whole, block, group=run.group)
    return wholes


def messages(run: Run) -> list[Tensor]:
    if run.size == 1:
        return []
    after, before = (run.rank + 1) % run.size, (run.rank - 1) % run.size
    first, second, third = run.tensor(), run.tensor(), run.tensor()
    sends = [dist.isend(run.tensor(), group=run.group, group_dst=after, tag=t) for t in (1, 2)]
    assert dist.recv(second, group=run.group, tag=2) == dist.get_global_rank(run.group, before)
    dist.recv(first, group=run.group, group_src=before, tag=1)
    batch = [
        dist.P2POp(dist.irecv, third, group=run.group, group_peer=after),
        dist.P2POp(dist.isend, run.tensor(), group=run.group, group_peer=before),
    ]
    for work in sends + dist.batch_isend_irecv(batch):
        work.wait()
    return [first, second, third]


def sparse_all_reduce(run: Run) -> list[Tensor]:
    values = [(run.tensor(4) * (run.rank != 1)).to_sparse(dims) for dims in (1, 2)]
    for sparse in values:
        run.call(dist.all_reduce, sparse)
    return [sparse.to_dense() for sparse in values]


def objects(run: Run) -> list[Any]:
    own = {"rank": run.rank, "text": "é" * 40_000 * run.rank}
    at_root = run.rank == run.last
    everyones, roots, copies, share, sent = [0] * run.size, [0] * run.size, [own, 1], [0], [own]
    dist.all_gather_object(everyones, own, run.group)
    dist.gather_object(own, roots if at_root else None, group=run.group, group_dst=run.last)
    dist.broadcast_object_list(copies, group=run.group, group_src=run.last)
    dist.scatter_object_list(share, everyones[::-1], group=run.group, group_src=run.last)
    if run.size > 1 and run.rank == 0:
        dist.recv_object_list(sent, group=run.group, group_src=run.last)
    elif run.size > 1 and at_root:
        dist.send_object_list(sent, group=run.group, group_dst=0)
    dist.monitored_barrier(run.group)
    return [everyones, roots, copies, share, sent]


REDUCTIONS = [all_reduce, all_reduce_coalesced, reduce, reduce_scatter, reduce_scatter_single]
CALLS = [
    *REDUCTIONS,
    *(reduce_scatter_in_place, broadcast, all_gather, all_gather_single, all_gather_in_place),
    *(all_gather_coalesced, gather, gather_single, scatter, all_to_all, all_to_all_single),
    *(all_to_all_uneven, coalescing_manager, messages, sparse_all_reduce),
]

ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool]
INTEGERS += [torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FLOATS += [torch.float8_e4m3fn, torch.float8_e5m2]
COMPLEX = [torch.complex64, torch.complex128]
TYPE_FOR_GLOO = {
    **dict.fromkeys([torch.int16, torch.uint16, torch.uint32, torch.uint64], torch.int64),
    **dict.fromkeys([torch.float8_e4m3fn, torch.float8_e5m2], torch.float32),
}


def compare(call: Callable[[Run], list[Tensor]], gloo: dist.ProcessGroup, *runs: Run) -> None:
    """The runs differ only in their strides and endings."""
    dtype = runs[0].dtype
    plain = replace(runs[0], group=gloo, is_strided=False, ending="block")
    expected = call(replace(plain, dtype=TYPE_FOR_GLOO.get(dtype, dtype)))
    for run in runs:
        for got, wanted in zip(call(replace(run)), expected, strict=True):
            # The result of a type that Gloo lacks is rounded once.
            is_same = torch.equal(got.to(torch.complex128), wanted.to(dtype).to(torch.complex128))
            assert is_same, f"{call.__name__}, {run}: {got} is not {wanted}"


def compare_forms(weft: dist.ProcessGroup, gloo: dist.ProcessGroup) -> None:
    endings = ("block", "wait", "future", "barrier")
    for call in CALLS:
        for columns in (3, 40_000):
            ways = [(strided, ending) for strided in (False, True) for ending in endings]
            runs = [Run(weft, columns=columns, is_strided=s, ending=e) for s, e in ways]
            compare(call, gloo, *(runs if columns == 3 else runs[::6]))
    assert objects(Run(weft)) == objects(Run(gloo))


def compare_types(weft: dist.ProcessGroup, gloo: dist.ProcessGroup) -> None:
    for dtype in INTEGERS + FLOATS + COMPLEX:
        more = BITWISE if dtype in INTEGERS else [ReduceOp.AVG]
        for op in [ReduceOp.SUM] if dtype in COMPLEX else ARITHMETIC + more:
            compare(all_reduce, gloo, Run(weft, dtype, op))
        for call in (reduce_scatter_single, all_gather, all_to_all_uneven, messages):
            compare(call, gloo, Run(weft, dtype), Run(weft, dtype, is_strided=True))
    for dtype in [dtype for dtype in INTEGERS if dtype not in (torch.bool, torch.uint64)]:
        # Gloo averages no integers.
        dist.all_reduce(values := torch.tensor([120 + weft.rank()], dtype=dtype), ReduceOp.AVG)
        assert values.item() == 120 + (weft.size() - 1) // 2
    for call in REDUCTIONS:
        for op in ARITHMETIC + BITWISE:
            compare(call, gloo, Run(weft, torch.int32, op))
        sums = call(Run(gloo))
        for op, scale in ((ReduceOp.AVG, weft.size()), (ReduceOp.PREMUL_SUM(0.25), 4)):
            for got, total in zip(call(Run(weft, op=op))[:1], sums, strict=False):
                assert torch.equal(got, total / scale), f"{call.__name__} with {op}"


def compare_all(rank: int) -> None:
    world = dist.group.WORLD
    gloo = dist.new_group(backend="gloo")
    compare_forms(world, gloo)
    compare_types(world, gloo)
    # In a subgroup, the ranks are not the job's.
    members = list(range(1, world.size()))
    if len(members) > 1:
        part, gloos_part = dist.new_group(members), dist.new_group(members, backend="gloo")
        for call in CALLS if rank in members else []:
            compare(call, gloos_part, Run(part))
    dist.barrier()
    dist.destroy_process_group()


for size in (1, 2, 3, 4):
    case(functools.partial(on_ranks, size, compare_all), f"every_call_on_{size}_ranks")

main()
