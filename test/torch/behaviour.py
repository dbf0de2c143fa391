"""What a program sees besides results: errors, timeouts, signals, forks, threads and exits."""

import functools
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from harness import case, check_carries_on, forking, main, on_ranks, raises
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

LARGE = 1 << 20


def ranks(size: int, **options: object) -> Callable[[Callable[..., None]], None]:
    """Makes a case of a body that takes its rank, and a barrier that needs no network."""

    def add(body: Callable[..., None]) -> None:
        def run() -> None:
            on_ranks(size, functools.partial(body, meet=forking.Barrier(size).wait), **options)

        case(run, body.__name__)

    return add


Meet = Callable[[], object]

# ---- Wrong calls


@ranks(2)
def what_is_wrong_or_unsupported_says_so_and_harms_nothing(rank: int, meet: Meet) -> None:
    values = torch.ones(4)
    with raises("float32 cannot be reduced with bit_and"):
        dist.all_reduce(values, dist.ReduceOp.BAND)
    with raises("cannot average Bool"):
        dist.all_reduce(values.bool(), dist.ReduceOp.AVG)
    with raises("can only be summed"):
        dist.all_reduce(values.to_sparse(), dist.ReduceOp.MAX)
    with raises("5 elements are not 2 blocks of 4"):
        dist.all_gather_single(torch.ones(5), values)
    with raises("more than one element of the written-to tensor"):
        dist.all_reduce(torch.ones(1).expand(4), async_op=True)
    with raises("invalid root rank: 2"):
        dist.broadcast(values, 2)
    with raises("the tag -1 is negative"):
        dist.send(values, 1 - rank, tag=-1)
    with raises("takes no pg_options", ValueError):
        dist.new_group(pg_options=object())
    check_carries_on()


@ranks(3)
def ranks_that_disagree_are_named_to_all(rank: int, meet: Meet) -> None:
    odd = rank == 2
    with raises("rank [01] has started an allreduce of 4 float32 .* rank 2 .* of 5 float32"):
        dist.all_reduce(torch.ones(5 if odd else 4))
    with raises("(?=.*a barrier)(?=.*rank 2 (has started )?an allgather of 1 int64)"):
        dist.all_gather_single(torch.arange(3), torch.arange(1)) if odd else dist.barrier()
    with raises("rank 0 has 1 elements for rank 2, which expects 2"):
        splits = [2 if odd else 1, 1, 1]
        dist.all_to_all_single(torch.ones(sum(splits)), torch.ones(3), splits, [1, 1, 1])
    with raises("(?=.*rank 2)(?=.*a sparse tensor)"):
        dist.all_reduce(torch.ones(5 if odd else 4).to_sparse())
    with raises("rank 2"):
        dist.broadcast(torch.ones(5 if odd else 4), 0, async_op=True).get_future().wait()

    pair = dist.new_group([1, 2])
    if rank > 0:
        with raises(r"in this group, rank 0 is global rank 1, rank 1 is global rank 2\)"):
            dist.all_reduce(torch.ones(rank), group=pair)
    check_carries_on()


@ranks(2)
def lazy_and_recorded_tensors_give_their_values(rank: int, meet: Meet) -> None:
    conjugate = torch.tensor([1 + 2j]).conj()
    dist.group.WORLD._get_backend(conjugate.device).allreduce([conjugate]).wait()
    assert conjugate.item() == 2 - 4j
    parameter = torch.nn.Parameter(torch.ones(3, 2).t())
    dist.all_reduce(parameter, async_op=True).get_future().wait()
    with torch.inference_mode():
        inferred = torch.ones(3, 2).t()
        dist.all_reduce(inferred, async_op=True).get_future().wait()
    assert parameter.sum() == inferred.sum() == 12
    dist.all_reduce(torch.ones(0))

    with torch.profiler.profile() as profile:
        check_carries_on()
    assert "weft:all_reduce" in [event.name for event in profile.events()]


# ---- Ranks that are late or gone


@ranks(3, timeout=0.3)
def a_timeout_names_the_late_rank_even_to_itself(rank: int, meet: Meet) -> None:
    if rank == 2:
        meet()
    with raises("timeout of 300 ms: rank 2 has not started it"):
        work = dist.all_reduce(torch.ones(LARGE), async_op=True)
        work.wait() if rank == 0 else work.get_future().wait()
    if rank != 2:
        meet()
    meet()


@ranks(2, timeout=0.3)
def a_future_times_out_with_nobody_in_a_call(rank: int, meet: Meet) -> None:
    if rank == 0:
        with raises("rank 1 has not started it"):
            dist.barrier(async_op=True).get_future().wait()
    meet()


@ranks(4)
def a_monitored_barrier_names_all_who_are_missing(rank: int, meet: Meet) -> None:
    dist.monitored_barrier(timeout=timedelta(seconds=60))
    if rank in (1, 2):
        with raises("of 200 ms: ranks 0 and 3 have not started it. Ranks 0, 3 failed to pass"):
            dist.monitored_barrier(timeout=timedelta(seconds=0.2))
    meet()


@ranks(2, timeout=0.2)
def the_time_of_a_message_runs_from_the_wait(rank: int, meet: Meet) -> None:
    value = torch.tensor([rank])
    if rank == 1:
        meet()
        dist.send(value, 0)
        meet()
    else:
        work = dist.irecv(value, 1)
        with raises("timed out after 300 ms, and the operation goes on"):
            work.wait(timedelta(seconds=0.3))
        meet()
        work.wait(timedelta(seconds=60))
        assert value.item() == 1
        with raises("of 200 ms: rank 0 has waited for rank 1 to send it"):
            dist.recv(value, 1)
        meet()


@ranks(2, timeout=0.2)
def the_future_of_a_message_times_out(rank: int, meet: Meet) -> None:
    if rank == 0:
        with raises("rank 0 has waited for any rank to send it"):
            dist.irecv(torch.ones(1)).get_future().wait()
    meet()


@ranks(2, variables={"FI_WEFT_TIMEOUT": "1s"})
def a_stopped_rank_is_named_and_holds_no_send_for_ever(rank: int, meet: Meet) -> None:
    processes = [0, 0]
    dist.all_gather_object(processes, os.getpid())
    dist.set_timeout(timedelta(seconds=0.2))
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
        return
    while ") T " not in Path(f"/proc/{processes[1]}/stat").read_text():
        time.sleep(0.01)
    try:
        send = dist.isend(torch.ones(LARGE), 1)
        with raises("rank 1 does not answer"):
            dist.all_reduce(torch.ones(LARGE))
        with raises("rank 1 does not answer"):
            send.wait()
    finally:
        os.kill(processes[1], signal.SIGCONT)


@ranks(3, statuses={1: -signal.SIGKILL})
def a_dead_rank_is_named_to_all(rank: int, meet: Meet) -> None:
    meet()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with raises("rank 1 is lost"):
        dist.all_reduce(torch.ones(LARGE)) if rank == 0 else dist.recv(torch.ones(1))


@ranks(2)
def a_rank_that_exits_finishes_its_collectives_first(rank: int, meet: Meet) -> None:
    values = torch.ones(LARGE)
    if rank == 1:
        dist.all_reduce(values, async_op=True)
        meet()
        return
    meet()
    time.sleep(0.2)
    dist.all_reduce(values)
    assert values.eq(2).all()
    with raises("rank 1 has closed the group"):
        dist.barrier()


@ranks(2)
def destroying_a_group_waits_for_results_even_after_a_signal(rank: int, meet: Meet) -> None:
    if rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with raises("", KeyboardInterrupt):
            dist.barrier()
    meet()
    if rank == 1:
        dist.barrier()
    check_carries_on()
    time.sleep(0.1 * rank)
    strided = torch.full((2, LARGE), 2.0 * rank).t()
    dist.all_reduce(strided, dist.ReduceOp.AVG, async_op=True)
    dist.destroy_process_group()
    assert strided[-1, -1] == 1


@ranks(2)
def a_group_forms_again_on_the_same_store(rank: int, meet: Meet) -> None:
    store = dist.distributed_c10d._get_default_store()
    for late in (0, 1, 0):
        dist.destroy_process_group()
        time.sleep(0.05 * (rank == late))
        dist.init_process_group("weft", store=store, rank=rank, world_size=2)
        check_carries_on()
    if rank == 0:
        with raises("has waited 100 ms for rank 1 to join"):
            dist.new_group(timeout=timedelta(seconds=0.1))


# ---- Signals, threads and forks


@ranks(2)
def ctrl_c_breaks_a_wait_and_the_exit_does_not_wait_again(rank: int, meet: Meet) -> None:
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for blocking in (dist.barrier, dist.new_group, lambda: dist.recv(torch.ones(1), 1)):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with raises("", KeyboardInterrupt):
                blocking()
        dist.destroy_process_group()
    meet()


@ranks(2)
def a_wait_frees_the_gil_and_the_core(rank: int, meet: Meet) -> None:
    if rank == 1:
        meet()
        dist.barrier()
        return
    threading.Timer(1, meet).start()  # which needs the GIL
    before = time.process_time()
    dist.barrier()
    assert time.process_time() - before < 0.25


@ranks(2)
def operations_end_while_the_program_does_not_call(rank: int, meet: Meet) -> None:
    summed, received = torch.ones(LARGE), torch.zeros(2, LARGE).t()
    work = dist.all_reduce(summed, async_op=True)
    # Both handles are dropped.
    dist.isend(torch.ones(LARGE, 2), 1 - rank)
    dist.irecv(received, 1 - rank)
    while not (summed.eq(2).all() and received.eq(1).all()):
        time.sleep(0.01)
    work.wait()
    meet()


@ranks(2)
def the_futures_of_barriers_imply_the_end_of_earlier_calls(rank: int, meet: Meet) -> None:
    strided = [torch.ones(2, 100).t() for _ in range(50)]
    works = [dist.all_reduce(values, async_op=True) for values in strided]
    first, second = dist.barrier(async_op=True), dist.barrier(async_op=True)
    future = first.get_future()
    second.wait()
    assert all(values.eq(2).all() for values in strided)
    future.wait()
    assert all(work.is_completed() for work in works)


@ranks(2)
def a_callback_may_wait_for_further_collectives(rank: int, meet: Meet) -> None:
    model = DistributedDataParallel(torch.nn.Linear(32, 32))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model(torch.full((1, 32), rank + 1.0)).sum().backward()
    torch.testing.assert_close(model.module.weight.grad, torch.full((32, 32), 6.0))


@ranks(2)
def a_callback_that_waits_frees_the_gil(rank: int, meet: Meet) -> None:
    is_waiting = threading.Event()

    def callback(_: object) -> None:
        work = dist.barrier(async_op=True)
        is_waiting.set()
        work.get_future().wait()

    if rank == 0:
        chained = dist.barrier(async_op=True).get_future().then(callback)
        meet()
        is_waiting.wait()
        time.sleep(0.05)
        meet()
        chained.wait()
    else:
        for _ in range(2):
            meet()
            dist.barrier()


@ranks(2)
def a_callback_may_wait_for_a_later_future(rank: int, meet: Meet) -> None:
    if rank == 1:
        meet()
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(2))
    chained = first.then(lambda _: second.wait())
    if rank == 0:
        meet()
    assert chained.wait()[0].item() == 2


@ranks(2)
def collectives_on_the_same_memory_see_each_other(rank: int, meet: Meet) -> None:
    time.sleep(0.05 * rank)
    matrix, gathered = torch.ones(4, 4), torch.zeros(8)
    for values in (matrix, matrix.t(), matrix[:, 1], matrix):
        dist.all_reduce(values, async_op=True)
    dist.all_reduce(matrix[0], dist.ReduceOp.AVG, async_op=True)
    dist.all_gather_single(gathered, matrix[0], async_op=True)
    dist.all_reduce(matrix[0], dist.ReduceOp.PREMUL_SUM(4.0))
    assert gathered.tolist() == [8, 16, 8, 8] * 2
    assert matrix[0].tolist() == [64, 128, 64, 64]


@ranks(2)
def threads_share_a_group(rank: int, meet: Meet) -> None:
    def exchange(tag: int) -> None:
        for step in range(100):
            sent = dist.isend(torch.tensor([step]), 1 - rank, tag=tag)
            dist.recv(value := torch.tensor([-1]), 1 - rank, tag=tag)
            sent.get_future().wait()
            received[tag].append(value.item())

    received = [[], [], []]
    threads = [threading.Thread(target=exchange, args=(tag,)) for tag in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(100):
        check_carries_on()
    for thread in threads:
        thread.join()
    assert received == [list(range(100))] * 3


@ranks(2)
def forked_children_do_no_harm(rank: int, meet: Meet) -> None:
    if rank == 1:
        meet()
    values = torch.ones(LARGE)
    work = dist.all_reduce(values, async_op=True)
    future = work.get_future()
    if rank == 0:
        loader = torch.utils.data.DataLoader(range(8), num_workers=2)
        assert [batch.item() for batch in loader] == list(range(8))
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        if (child := os.fork()) == 0:
            with raises("the child of a fork"):
                dist.barrier()
            del work, future
            dist.destroy_process_group()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        meet()
    assert future.wait()[0].eq(2).all()
    check_carries_on()


@case
def loading_leaves_the_environment_and_the_signals_alone() -> None:
    assert "weft_torch._C" in sys.modules
    assert "FI_PROVIDER_PATH" not in os.environ
    status = dict(line.split(":\t") for line in Path("/proc/self/status").read_text().splitlines())
    caught = int(status["SigCgt"], 16)
    assert not any(caught >> (number - 1) & 1 for number in (signal.SIGTERM, signal.SIGSEGV))


main()
