"""Rank 1 is killed in the first attempt of a job, and the second must work."""

import os
import signal

import torch
import torch.distributed as dist

dist.init_process_group("weft")
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if attempt == 0 and dist.get_rank() == 1:
    os.kill(os.getpid(), signal.SIGKILL)
total = torch.ones(1)
dist.all_reduce(total)
if dist.get_rank() == 0:
    print(f"attempt {attempt} has {total.item():.0f} ranks")
