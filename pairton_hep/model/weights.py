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

from pairton_hep.common.atomic_files import writing
from pairton_hep.common.errors import PairtonError, first_line, listing, option
from pairton_hep.inputs.selection import Selection
from pairton_hep.model.config import JointConfig, NetworkConfig, PaperConfig
from pairton_hep.model.joint.network import JointNetwork
from pairton_hep.model.network import Network
from pairton_hep.model.paper.network import PaperNetwork
from pairton_hep.options import Decoder
from pairton_hep.topology import Topology

FORMAT_VERSION = 2
_SHIPPED = Path(__file__).parents[1] / "weights"


_METHODS: dict[Decoder, tuple[type[Any], type[Any]]] = {
    "joint": (JointNetwork, JointConfig),
    "iterative": (PaperNetwork, PaperConfig),
}


@dataclass(frozen=True)
class Model:
    name: str
    network: Network
    selection: Selection
    """The jet cuts that it was trained for."""
    training: dict[str, Any]
    checksum: str
    """SHA-256 of the weights and their description."""


def build_network(config: NetworkConfig, topology: Topology) -> Network:
    """An untrained network of the method that `config` belongs to."""
    network = next(network for network, kind in _METHODS.values() if isinstance(config, kind))
    return network(config, topology)


def checksum_of(text: str, tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].cpu().numpy().tobytes())
    return digest.hexdigest()


def write_tensors(
    path: Path, tensors: dict[str, torch.Tensor], description: dict[str, Any], *, overwrite: bool
) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"format_version": FORMAT_VERSION, **description})
    with writing(path, overwrite=overwrite) as temporary:
        metadata = {"pairton": text, "sha256": checksum_of(text, tensors)}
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
        sound = metadata.get("sha256") == checksum_of(metadata["pairton"], tensors)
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
    path: Path,
    network: Network,
    selection: Selection,
    training: dict[str, Any],
    *,
    overwrite: bool = False,
) -> None:
    description = {
        "decoder": network.decoder,
        "config": network.config.model_dump(),
        "topology": network.topology.model_dump(),
        "selection": selection.model_dump(),
        "training": training,
    }
    write_tensors(path, network.state_dict(), description, overwrite=overwrite)


def shipped_models() -> list[str]:
    return sorted(path.stem for path in (_SHIPPED / "joint").glob("*.safetensors"))


def load_model(
    name: str | Path, decoder: Decoder | None = None, device: torch.device | str = "cpu"
) -> Model:
    """A shipped model or a weight file, read once per process. Do not change its network.

    A shipped model has weights for each method, and the default is the joint one. A file holds one.
    """
    path = Path(name)
    if str(name) in shipped_models():
        path, paper = (_SHIPPED / method / f"{name}.safetensors" for method in ("joint", "paper"))
        path = paper if decoder == "iterative" and paper.is_file() else path
    if not path.is_file():
        raise PairtonError(
            f"no model {name}; give a weight file or one of {listing(shipped_models())}"
        )
    status = path.stat()
    model = _load(path.resolve(), torch.device(device), (status.st_mtime_ns, status.st_ino))
    if decoder == "iterative" != model.network.decoder:
        raise PairtonError(
            f"{name} holds a joint model, which has no iterative decoder; "
            f"leave out {option('decoder')}, or "
            "train the paper's model with 'pairton-hep train --preset paper'"
        )
    if decoder == "joint" != model.network.decoder:
        raise PairtonError(
            f"{name} holds the paper's model, which has no joint decoder; "
            f"leave out {option('decoder')}"
        )
    return model


def _from_version_1(tensors: dict[str, torch.Tensor], description: dict[str, Any]) -> None:
    """Version 1 held a joint model, with further layers for an iterative decoder of its own."""
    description["decoder"] = "joint"
    for setting in ("dropout", "schedule"):
        description["config"].pop(setting, None)
    description["config"] |= {
        "activation": "silu",
        "rerank_above": 0,
        "redistribute": False,
        "context": False,
        "searched_jets": None,
    }
    for name in list(tensors):
        if name.startswith(("edge_head.", "embed_graphs.")):
            del tensors[name]


@lru_cache(maxsize=8)
def _load(path: Path, device: torch.device, _version: tuple[int, int]) -> Model:
    tensors, description, checksum = read_tensors(path)
    if "config" not in description:
        raise PairtonError(f"{path} is a checkpoint; run the same train command again to finish it")
    if description["format_version"] == 1:
        _from_version_1(tensors, description)
    try:
        config = _METHODS[description["decoder"]][1].parse(description["config"])
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
            network = build_network(config, Topology.parse(description["topology"]))
        network.load_state_dict(tensors)
        selection, training = Selection.parse(description["selection"]), description["training"]
    except (KeyError, RuntimeError, PairtonError) as error:
        raise PairtonError(
            f"{path}: its tensors do not have the names and shapes that its description asks for; "
            "give weights from pairton-hep train"
        ) from error
    network.eval().requires_grad_(False).to(device)
    return Model(path.stem, network, selection, training, checksum)
