"""One timed job through each interface. Each returns its seconds, and takes all the cores."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import awkward as ak
import dask
import uproot
from coffea import processor
from coffea.nanoevents import BaseSchema
from distributed import Client, LocalCluster
from pairton_hep.io import ntuple

from pairton_hep import Pairton, PairtonProcessor, annotate, reconstruct
from pairton_hep.common.parallel import available_cores
from pairton_hep.inputs.reader import Layout
from pairton_hep.model import exact, features, joint
from pairton_hep.model.joint.network import Network

_DASK_TRIM = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"  # see docs/coffea.md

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


def coffea(path: Path, executor: str) -> float:
    """A process pool's start counts; a Dask cluster's does not."""
    with ExitStack() as stack, redirect_stdout(sys.stderr):  # coffea's bars
        stack.enter_context(mock.patch.dict(os.environ))  # Dask sets OMP_NUM_THREADS for good
        if executor == "dask":
            stack.enter_context(dask.config.set({_DASK_TRIM: None}))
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
        return timed(lambda: runner(fileset, processor_instance=PairtonProcessor()))


def stages(path: Path) -> Counter[str]:
    """CPU seconds in each stage of the command, on one thread. Inner stages do not count twice."""
    where: dict[str, list[tuple[object, str]]] = {
        "read": [(ntuple.Ntuple, "fetch"), (Layout, "read")],
        "select": [(reconstruct, "select")],
        "features": [(features, "event_features"), (features, "build_candidates")],
        "network": [(Network, "encode"), (Network, "posterior")],
        "decode": [(Network, "forward"), (exact.ExactSearch, "best"), (joint.Posterior, "best")],
        "candidates": [(reconstruct, "build")],
        "write": [(annotate, "write_friend")],
    }
    seconds: Counter[str] = Counter()
    inner = threading.local()

    def clocked(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            outer, inner.seconds, start = getattr(inner, "seconds", 0.0), 0.0, time.thread_time()
            result = function(*arguments, **keywords)
            spent = time.thread_time() - start
            seconds[stage] += spent - inner.seconds
            inner.seconds = outer + spent
            return result

        return call

    with ExitStack() as stack:
        for stage, places in where.items():
            for owner, name in places:
                stack.enter_context(
                    mock.patch.object(owner, name, clocked(stage, getattr(owner, name)))
                )
        annotate.annotate_file(
            Pairton.load(threads=1, device="cpu"), path, path.with_suffix(".out"), overwrite=True
        )
    return Counter({stage: seconds[stage] for stage in where})
