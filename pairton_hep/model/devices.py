"""Choose the CPU or a GPU, and set the process up for it."""

from __future__ import annotations

import ctypes
import platform
import threading
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from pairton_hep.common.errors import PairtonError, first_line, option


def _problem_with(device: torch.device) -> str | None:
    """Why torch cannot compute on a GPU. It also counts those that it has no kernels for."""
    if not torch.cuda.is_available() or (device.index or 0) >= torch.cuda.device_count():
        return "torch sees no GPU there"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add_(1)
    except (RuntimeError, AssertionError) as error:
        return f"torch cannot use that GPU ({first_line(error)})"
    return None


def choose_device(name: str) -> torch.device:
    """``auto`` is the GPU if torch can compute on it, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cpu" if _problem_with(torch.device("cuda")) else "cuda")
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdigit()):
        raise PairtonError(f"no device {name}; give {option('device')} auto, cpu, cuda or cuda:N")
    if kind == "cuda" and (problem := _problem_with(torch.device(name))):
        raise PairtonError(
            f"{name}: {problem}; use {option('device', 'cpu')}, or install a torch built for it"
        )
    return torch.device(name)


@cache
def keep_freed_memory(megabytes: int = 96) -> None:
    """Ask glibc to keep some freed memory for the next batch, in this process.

    By default it hands large blocks back to the system, and Dask tells it to hand back all. Every
    batch then faults its pages in again, which takes up to half of the time.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, megabytes << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


class _ExactFloat32:
    """Within this context, float32 matrix products are float32, whatever torch was told.

    NVIDIA's containers turn on TF32, which keeps ten bits. Momenta and weights are summed by matrix
    products, and masses are small differences of those sums. The setting is global, so the first
    thread to enter changes it, and the last to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._backends: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._each = [backend.fp32_precision for backend in self._backends]
                self._overall = "highest"
                with suppress(RuntimeError):  # it has no answer if the backends were set apart
                    self._overall = torch.get_float32_matmul_precision()
                torch.set_float32_matmul_precision("highest")

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.set_float32_matmul_precision(self._overall)
                for backend, precision in zip(self._backends, self._each, strict=True):
                    backend.fp32_precision = precision


exact_float32 = _ExactFloat32()
