"""Weight files: safetensors, with everything needed to rebuild the network in the metadata."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from pairton_hep.errors import PairtonError, first_line, listing
from pairton_hep.io.atomic import replacing
from pairton_hep.model.config import ModelConfig
from pairton_hep.model.network import Network
from pairton_hep.selection import Selection
from pairton_hep.topology import Topology

FORMAT_VERSION = 1
_SHIPPED = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Model:
    name: str
    network: Network
    selection: Selection
    """The jet cuts that it was trained for."""
    training: dict[str, Any]
    checksum: str
    """SHA-256 of the weights and their description."""


def _checksum(text: str, tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()


def write_tensors(
    path: Path, tensors: dict[str, torch.Tensor], description: dict[str, Any]
) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"format_version": FORMAT_VERSION, **description})
    with replacing(path) as temporary:
        metadata = {"pairton": text, "sha256": _checksum(text, tensors)}
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any], str]:
    """The tensors, the description and the checksum of a file that `write_tensors` wrote."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "pairton" not in metadata:
                raise PairtonError(
                    f"{path} is another program's; give weights from pairton-hep train"
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}
        description = json.loads(metadata["pairton"])
        version = description["format_version"]
        if version > FORMAT_VERSION:
            raise PairtonError(
                f"{path} has format version {version}; upgrade pairton-hep to read it"
            )
        sound = metadata.get("sha256") == _checksum(metadata["pairton"], tensors)
    except (
        safetensors.SafetensorError,
        OSError,
        json.JSONDecodeError,
        KeyError,
        TypeError,
    ) as error:
        raise PairtonError(
            f"{path} is damaged or not a weight file ({first_line(error)}); copy it again"
        ) from error
    if not sound:
        raise PairtonError(f"{path} is damaged (its checksum differs); copy it again")
    return tensors, description, metadata["sha256"]


def save_model(
    path: Path, network: Network, selection: Selection, training: dict[str, Any]
) -> None:
    description = {
        "config": network.config.model_dump(),
        "topology": network.topology.model_dump(),
        "selection": selection.model_dump(),
        "training": training,
    }
    write_tensors(path, network.state_dict(), description)


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.safetensors"))}


def load_model(name: str | Path, device: torch.device | str = "cpu") -> Model:
    """A shipped model or a weight file, read once per process. Do not change its network."""
    path = shipped_models().get(str(name), Path(name))
    if not path.is_file():
        raise PairtonError(
            f"no model {name}; give a weight file or one of {listing(shipped_models())}"
        )
    status = path.stat()
    return _load(path.resolve(), torch.device(device), (status.st_mtime_ns, status.st_ino))


@lru_cache(maxsize=8)
def _load(path: Path, device: torch.device, _version: tuple[int, int]) -> Model:
    tensors, description, checksum = read_tensors(path)
    if "config" not in description:
        raise PairtonError(f"{path} is a checkpoint; run the same train command again to finish it")
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
        network = Network(
            ModelConfig.parse(description["config"]), Topology.parse(description["topology"])
        )
    network.load_state_dict(tensors)
    network.eval().requires_grad_(False).to(device)
    return Model(
        path.stem,
        network,
        Selection.parse(description["selection"]),
        description["training"],
        checksum,
    )
