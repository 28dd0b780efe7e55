"""Test and time both methods on a GPU, from arrays to candidates: python benchmarks/gpu.py"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import inputs
import interfaces

ROOT = Path(__file__).parents[1]


def main(device: str, events: int, folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "gpu"], cwd=ROOT, check=True)
    print("| Method | Precision | Events a second | Times the CPU |\n|---|---|--:|--:|")
    for decoder, number in (("joint", events), ("iterative", events // 10)):
        few, many = inputs.make(folder, number // 20), inputs.make(folder, number)
        on_cpu = number // 20 / interfaces.python_call(few, decoder=decoder, device="cpu")
        for precision in ("float32", "bfloat16"):
            options = {"decoder": decoder, "device": device, "precision": precision}
            rate = number / interfaces.python_call(many, **options)
            print(f"| {decoder} | {precision} | {rate:,.0f} | {rate / on_cpu:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--events", type=int, default=2_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), folder=Path(scratch))
