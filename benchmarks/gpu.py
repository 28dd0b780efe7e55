"""Time both methods on a GPU, beside the same machine's cores: python benchmarks/gpu.py"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import inputs
import interfaces


def main(device: str, events: int, folder: Path) -> None:
    print("| Method | Case | Events | Events a second | Times the CPU |\n|---|---|--:|--:|--:|")
    for decoder, on_cpu, on_gpu in (("joint", 1, 1), ("iterative", 100, 4)):
        few, many = (inputs.make(folder, events // part) for part in (on_cpu, on_gpu))
        options = {"decoder": decoder, "device": device}
        baseline = events // on_cpu / interfaces.python_call(few, decoder=decoder, device="cpu")
        seconds = {
            "Python call": interfaces.python_call(many, **options),
            "The same in bfloat16": interfaces.python_call(many, **options, precision="bfloat16"),
            "Processor": interfaces.coffea(many, **options),
            "Command": interfaces.command(many, "--decoder", decoder, "--device", device)[0],
        }
        print(f"| {decoder} | Python call, CPU | {events // on_cpu:,} | {baseline:,.0f} | 1 |")
        for case, time in seconds.items():
            rate = events // on_gpu / time
            figures = f"{events // on_gpu:,} | {rate:,.0f} | {rate / baseline:.1f}"
            print(f"| {decoder} | {case} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--events", type=int, default=2_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), folder=Path(scratch))
