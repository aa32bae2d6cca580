"""Records the PyTorch traces in data/ on the CPU. Names on the command line choose some of them."""

from __future__ import annotations

import datetime as dt
import gzip
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from scrub import HOST, checked, fresh_folder, local_folders
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile, record_function, schedule
from torch.utils.data import DataLoader, TensorDataset

WARMUP_STEPS = 5
NIGHTS = 10
DAY_NS = 86_400 * 10**9


def record(
    model: nn.Module,
    batch_shape: tuple[int, ...],
    *,
    steps: int,
    after_forward: Callable[[Tensor], object] = lambda _: None,
    **options: bool,
) -> profile:
    """Trains `model` to classify random inputs, and profiles `steps` steps after a warm-up."""
    batch, total = batch_shape[0], WARMUP_STEPS + steps
    samples = TensorDataset(torch.randn(total * batch, *batch_shape[1:]), torch.randint(10, (total * batch,)))
    batches = iter(DataLoader(samples, batch_size=batch))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    plan = schedule(wait=0, warmup=WARMUP_STEPS, active=steps, repeat=1)
    with profile(activities=[ProfilerActivity.CPU], schedule=plan, record_shapes=True, **options) as profiler:
        for _ in range(total):
            inputs, labels = next(batches)
            with record_function("forward"):
                scores = model(inputs)
                loss = nn.functional.cross_entropy(scores, labels)
            after_forward(scores.detach())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            profiler.step()
    return profiler


def save(profiler: profile, path: Path, *, days_back: int = 0) -> None:
    """Writes the trace as PyTorch laid it out, but for local names and, if asked, the clock's base."""
    with tempfile.TemporaryDirectory() as scratch:
        raw = Path(scratch, path.stem)
        profiler.export_chrome_trace(str(raw))
        text = raw.read_text().replace(f"{scratch}/", "")
    for folder in local_folders():
        text = text.replace(folder, "")
    text = re.sub(r'("host_name": *)"[^"]*"', rf'\1"{HOST}"', text)
    text = re.sub(r'("baseTimeNanoseconds": *)(\d+)', lambda m: f"{m[1]}{int(m[2]) - days_back * DAY_NS}", text)
    path.write_bytes(gzip.compress(checked(text.encode()), mtime=0))


def transformer() -> None:
    """Shapes and memory, with PyTorch's own table of op times beside the trace."""
    block = nn.TransformerEncoderLayer(128, nhead=4, dim_feedforward=512, dropout=0.0, batch_first=True)
    model = nn.Sequential(block, nn.Flatten(), nn.Linear(64 * 128, 10))
    profiler = record(model, (8, 64, 128), steps=3, profile_memory=True, with_flops=True)
    folder = fresh_folder("transformer")
    save(profiler, folder / "rank0.pt.trace.json.gz")
    rows = {
        row.key: {
            "calls": row.count,
            "host_ns": round(row.cpu_time_total * 1000),
            "self_host_ns": round(row.self_cpu_time_total * 1000),
            "flops": int(row.flops),
        }
        for row in profiler.key_averages()
        if row.key != "[memory]"
    }
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in sorted(rows.items()))
    (folder / "key_averages.json").write_text(f"{{\n{lines}\n}}\n")


def convnet() -> None:
    """Python stacks and modules."""
    stages = [nn.Sequential(nn.Conv2d(a, b, 3, stride=2), nn.BatchNorm2d(b), nn.ReLU()) for a, b in [(3, 32), (32, 64)]]
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    profiler = record(model, (8, 3, 64, 64), steps=2, profile_memory=True, with_stack=True)
    save(profiler, fresh_folder("convnet-stacks") / "rank0.pt.trace.json.gz")


def perceptron(width: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, classes))


def gloo_rank(rank: int, rendezvous: str, folder: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(perceptron(512, 10))
    delay = 0.03 if rank == 1 else 0.0
    profiler = record(model, (32, 512), steps=6, after_forward=lambda _: time.sleep(delay))
    save(profiler, folder / f"rank{rank}.pt.trace.json.gz")
    dist.destroy_process_group()


def gloo() -> None:
    """Two ranks, of which rank 1 sleeps 30 ms before each backward pass."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(gloo_rank, (f"{scratch}/rendezvous", fresh_folder("ddp-gloo")), nprocs=2)


def history() -> None:
    """One job over ten nights. On the last, a metric that ranked one sample's scores ranks the whole batch's."""
    job, today = fresh_folder("nightly"), dt.datetime.now(dt.timezone.utc).date()
    model = perceptron(512, 1000)
    record(model, (256, 512), steps=20)  # The first profile of a process runs on cold caches.
    for days_back in reversed(range(NIGHTS)):
        samples = 1 if days_back else 256

        def rank_scores(scores: Tensor, samples: int = samples) -> Tensor:
            return scores[:samples].sort(descending=True).indices

        profiler = record(model, (256, 512), steps=5, after_forward=rank_scores)
        folder = job / str(today - dt.timedelta(days=days_back))
        folder.mkdir()
        save(profiler, folder / "rank0.pt.trace.json.gz", days_back=days_back)


RECORDINGS = {"transformer": transformer, "convnet-stacks": convnet, "ddp-gloo": gloo, "nightly": history}

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for recording in sys.argv[1:] or RECORDINGS:
        RECORDINGS[recording]()
