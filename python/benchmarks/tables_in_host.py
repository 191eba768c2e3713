"""Train tables in host memory, and set a step's traffic beside the rate of the bus.

python python/benchmarks/tables_in_host.py [--width WIDTH] [GIB]
"""

import argparse

import torch
from timing import Timer, require_gpu

import gatherix

TABLES, BATCH = 17, 32_768


def bus_bytes_per_us(timer: Timer) -> float:
    there = torch.empty(1 << 29, dtype=torch.uint8)
    here = torch.ones_like(there, device="cpu", pin_memory=True)
    return there.nbytes / timer.median_us(lambda: there.copy_(here, non_blocking=True))


def report(timer: Timer, gib: float, width: int) -> None:
    row_bytes = 4 * width
    rows = int(gib * 2**30) // (TABLES * row_bytes)
    tables = gatherix.nn.EmbeddingBags([(rows, width)] * TABLES, in_host=True)
    optimizer = gatherix.optim.RowWiseAdagrad(tables, lr=0.05)
    index, offsets = torch.randint(rows, (TABLES, BATCH)), torch.arange(TABLES * BATCH + 1)
    losses = []

    def step() -> None:
        loss = tables(index.view(-1), offsets).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())

    us, bus = timer.median_us(step), bus_bytes_per_us(timer)
    # A used row crosses for the lookup, and both ways for the update.
    rate = 3 * row_bytes * sum(len(it.unique()) for it in index) / us
    print(f"{gib:g} GiB of tables {width} wide; in {len(losses)} steps the loss fell", end=" ")
    print(f"from {losses[0]:.3f} to {losses[-1]:.3f}")
    print(f"a step takes {us:,.0f} µs and moves {rate / 1e3:.1f} GB/s,", end=" ")
    print(f"{rate / bus:.0%} of the {bus / 1e3:.1f} at which the bus copies to the GPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gib", nargs="?", type=float, default=85, help="of tables; default: 85")
    parser.add_argument("--width", type=int, default=128, help="in float32; default: 128")
    given = parser.parse_args()
    require_gpu()
    with torch.device("cuda"):
        report(Timer("cuda"), given.gib, given.width)
