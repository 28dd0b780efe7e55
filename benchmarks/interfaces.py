"""One timed job through each interface. Each returns its seconds, and takes all the cores."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import awkward as ak
import numpy as np
import uproot
from coffea import processor
from coffea.analysis_tools import Weights
from coffea.nanoevents import BaseSchema
from distributed import Client, LocalCluster

from pairton_hep import Pairton, PairtonProcessor
from pairton_hep.common.parallel import available_cores

# A small process starts the job, because a child's peak memory counts that of its parent.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def process(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of a whole process."""
    seconds, megabytes = subprocess.check_output(
        [sys.executable, "-c", _LAUNCHER, *map(str, arguments)]
    ).split()
    return float(seconds), float(megabytes)


def command(path: Path, *options: object) -> tuple[float, float]:
    return process("pairton-annotate", path, "--overwrite", *options)


def python_call(path: Path, **options: Any) -> float:
    """From arrays in memory to candidates, after a first call."""
    with uproot.open(path) as file:
        jets = ak.zip(
            {
                name: file["Delphes"][f"Jet.{name}"].array()
                for name in ("PT", "Eta", "Phi", "Mass", "BTag")
            }
        )
    pairton = Pairton.load(**options)
    pairton(jets[:100])
    return timed(lambda: pairton(jets))


def coffea(path: Path, executor: str = "iterative", **options: Any) -> float:
    """A process pool's start counts; a Dask cluster's does not."""
    with ExitStack() as stack, redirect_stdout(sys.stderr):  # coffea's bars
        stack.enter_context(mock.patch.dict(os.environ))  # Dask sets OMP_NUM_THREADS for good
        if executor == "dask":
            cluster = LocalCluster(
                n_workers=available_cores(), threads_per_worker=1, dashboard_address=None
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
            chosen = processor.DaskExecutor(client=client, status=False)
        elif executor == "futures":
            chosen = processor.FuturesExecutor(workers=available_cores(), status=False)
        else:
            chosen = processor.IterativeExecutor(status=False)
        runner = processor.Runner(chosen, schema=BaseSchema, chunksize=50_000, metadata_cache={})
        fileset = {"ttbar": {"files": {os.fspath(path): "Delphes"}}}
        return timed(lambda: runner(fileset, processor_instance=PairtonProcessor(**options)))


def twenty_weights(events: ak.Array) -> Weights:
    weights, ones = Weights(len(events)), np.ones(len(events))
    for number in range(10):
        weights.add(f"factor{number}", ones, 1.01 * ones, 0.99 * ones)
    return weights


THREE_REGIONS = {
    "all": lambda events, reco: reco.prob >= 0,
    "sure": lambda events, reco: reco.prob > 0.1,
    "unsure": lambda events, reco: reco.prob <= 0.1,
}
