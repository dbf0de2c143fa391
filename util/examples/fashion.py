"""Trains a small network on Fashion-MNIST, and prints its accuracy and a hash of its weights.

    torchrun --nproc-per-node 2 util/examples/fashion.py [--backend gloo] [--parallel fsdp]

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
Debian's dataset-fashion-mnist installs it.
"""

import argparse
import gzip
import hashlib
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

BATCH = 64
# Computes the gradients for a batch, which is the same at every rank.
Step = Callable[[Tensor, Tensor], object]


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 28 * 28), read("labels-idx1", 8).long()


def network() -> nn.Sequential:
    return nn.Sequential(
        nn.Sequential(nn.Linear(28 * 28, 256), nn.ReLU()),
        nn.Sequential(nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def on_own_share(model: nn.Module) -> Step:
    own = slice(dist.get_rank(), None, dist.get_world_size())
    return lambda pictures, labels: cross_entropy(model(pictures[own]), labels[own]).backward()


def ddp(model: nn.Sequential) -> tuple[nn.Module, Step]:
    return model, on_own_share(nn.parallel.DistributedDataParallel(model))


def fsdp(model: nn.Sequential) -> tuple[nn.Module, Step]:
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model, on_own_share(model)


def pipeline(model: nn.Sequential) -> tuple[nn.Module, Step]:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    if dist.get_world_size() != len(model):
        raise SystemExit(f"the pipeline needs {len(model)} ranks")
    own = model[dist.get_rank()]
    stage = PipelineStage(own, dist.get_rank(), len(model), torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=cross_entropy)
    if stage.is_first:
        return own, lambda pictures, _: schedule.step(pictures)
    return own, lambda _, labels: schedule.step(target=labels)


def whole_weights(model: nn.Sequential, parallel: str) -> dict[str, Tensor]:
    if parallel == "fsdp":
        return {name: shard.full_tensor() for name, shard in model.state_dict().items()}
    if parallel == "pipeline":
        for rank, stage in enumerate(model):
            for weights in stage.state_dict().values():
                dist.broadcast(weights, rank)
    return model.state_dict()


def main() -> None:
    ways = {"ddp": ddp, "fsdp": fsdp, "pipeline": pipeline}
    parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
    parser.add_argument("--backend", default="weft")
    parser.add_argument("--parallel", choices=ways, default="ddp")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    torch.manual_seed(0)
    model = network()
    trained, step = ways[arguments.parallel](model)
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.05, momentum=0.9)
    pictures, labels = load(arguments.data, "train")
    for batch in torch.randint(len(labels), (arguments.steps, BATCH)):
        optimizer.zero_grad()
        step(pictures[batch] / 255, labels[batch])
        optimizer.step()

    weights = whole_weights(model, arguments.parallel)
    if dist.get_rank() == 0:
        judged = network()
        judged.load_state_dict(weights)
        pictures, labels = load(arguments.data, "t10k")
        accuracy = judged(pictures / 255).argmax(1).eq(labels).float().mean()
        flat = torch.cat([tensor.flatten() for tensor in weights.values()])
        digest = hashlib.sha256(bytes(flat.view(torch.uint8).tolist())).hexdigest()
        print(f"accuracy {accuracy:.1%}, weights {digest[:32]}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
