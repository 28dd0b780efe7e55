"""`Pairton`: awkward jets in, awkward candidates out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import awkward as ak
import numpy as np
import torch

from pairton_hep.common.errors import PairtonError, option
from pairton_hep.common.parallel import available_cores, ordered_map
from pairton_hep.inputs.arguments import Arguments, flat_assignment
from pairton_hep.inputs.awkward_arrays import is_lazy, like
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.likelihood_ratios import TaggerCalibration
from pairton_hep.inputs.selection import (
    Needs,
    Selected,
    Selection,
    fewest_for_partial,
    has_candidates,
    screen,
    select,
)
from pairton_hep.model import batching
from pairton_hep.model.assignments import upload
from pairton_hep.model.config import JointConfig
from pairton_hep.model.devices import choose_device, exact_float32, keep_freed_memory
from pairton_hep.model.joint.network import JointNetwork
from pairton_hep.model.network import Network, Request
from pairton_hep.model.weights import Model, load_model, shipped_models
from pairton_hep.options import Options
from pairton_hep.outputs.assignments import Assignments
from pairton_hep.outputs.candidates import Candidates
from pairton_hep.topology import Topology

T = TypeVar("T")

# The most and the fewest events in a chunk. Each leaves over a slower batch of each multiplicity,
# but a progress bar waits for it: some ten seconds with the pairformer.
_CPU_CHUNKS = {"joint": (25_000, 1_000), "iterative": (10_000, 80)}
_GPU_CHUNK = 250_000
_GPU_THREADS = 4  # enough to select and build; more would only make the GPU's batches smaller


@dataclass(frozen=True)
class Pairton:
    """A trained model with its options. Make one with `load`, then call it on jets.

    It is cheap to make and to pickle: the weights are read once in each process that uses them.
    """

    options: Options

    @classmethod
    def load(cls, model: str | Path = "ttbar", **options: Any) -> Self:
        """Load a shipped model by its name, or a weight file.

        The keywords are the options of ``pairton-annotate``, such as ``decoder="iterative"`` or
        ``pt_min=30``; `Options` lists them.
        """
        if not isinstance(options.get("btag"), str | None):
            raise PairtonError(
                f"in load(), {option('btag')} takes a tagger's name; give an array of tags with "
                "the jets"
            )
        return cls(Options()).updated(model=model, **options)

    def updated(self, **options: Any) -> Self:
        """The same with other options."""
        if options.get("model") and str(options["model"]) not in shipped_models():
            load_model(options["model"])  # so that an error has the name as it was given
            options["model"] = Path(options["model"]).absolute()
        if options.get("tagger"):
            TaggerCalibration.load(str(options["tagger"]))
            options["tagger"] = Path(options["tagger"]).absolute()
        updated = replace(self, options=self.options.updated(**options))
        _check_abilities(updated.model, updated.options)
        return updated

    @property
    def model(self) -> Model:
        return load_model(self.options.model, self.options.decoder)

    @property
    def topology(self) -> Topology:
        return self.model.network.topology

    @property
    def selection(self) -> Selection:
        """The jet cuts: those of the options, or else those that the model was trained for."""
        return self.model.selection.with_options(self.options)

    def __call__(
        self,
        jets: ak.Array | ak.Record,
        *,
        mask: ak.Array | None = None,
        inputs: Mapping[str, ak.Array] | None = None,
        **options: Any,
    ) -> ak.Array | ak.Record:
        """Reconstruct every event.

        Parameters
        ----------
        jets
            A list of jets for each event. Or whole events, in which the jets and whatever else the
            model needs are then found as they are in a file. One event gives one result.
        mask
            A boolean for each jet. It leaves jets out without moving the indices of the others.
        inputs
            Further columns by name, for a model that has inputs of its own.
        **options
            Any of `load`'s, for this call. ``btag``, ``leptons``, ``met`` and ``fatjets`` may also
            be arrays.

        Returns
        -------
        ``prob``, ``status`` and a list of candidates for each resonance, such as ``top`` and ``w``.
        """
        arguments = Arguments.of(jets, mask, inputs or {}, options)
        call = partial(self.updated(**arguments.options)._call, list(arguments.arrays))
        first, *others = arguments.arrays.values()
        if is_lazy(first):
            return first.map_partitions(call, *others, label="pairton")
        result = call(first, *others)
        return result[0] if arguments.one_event else result

    def _call(self, names: Sequence[str], *arrays: ak.Array) -> ak.Array:
        arguments = Arguments(dict(zip(names, arrays, strict=True)))
        events = arguments.read(self.options, self.topology)
        return like(self.reconstruct(events).to_awkward(arrays[0].behavior), arrays[0])

    def probability(
        self,
        jets: ak.Array,
        assignment: ak.Array,
        *,
        mask: ak.Array | None = None,
        inputs: Mapping[str, ak.Array] | None = None,
        **options: Any,
    ) -> ak.Array:
        """The probability that an assignment of your own is right, for each event.

        `assignment` has a list of jet indices for each event, in the order of the topology's slots:
        for ttbar b, q, q′ of one top, then of the other. An empty list, or one with a jet that is
        not selected, gets 0. The other arguments are as for a call.
        """
        arguments = Arguments.of(jets, mask, inputs or {}, options)
        pairton = self.updated(**arguments.options)
        network, device = pairton._network()
        if not isinstance(network, JointNetwork) or is_lazy(jets) or arguments.one_event:
            raise PairtonError(
                "probability() needs the joint method, and arrays of events in memory"
            )
        events = replace(arguments.read(pairton.options, pairton.topology), large_jets=None)
        chosen = flat_assignment(assignment, events, len(pairton.topology.slots))
        groups = select(events, pairton.selection, network.topology, network.config.max_jets).groups
        result = np.zeros(len(events), np.float32)
        with torch.inference_mode(), exact_float32:
            for batch in batching.batches(groups, network, device):
                same = chosen[batch.events].T[..., None] == batch.jets
                slots = np.where(same.any(2), same.argmax(2), -1)
                found = network.probability(upload(batch.inputs, device), slots)
                result[batch.events] = found.cpu().numpy()
        return ak.Array(result)

    def _network(self) -> tuple[Network, torch.device]:
        device = choose_device(self.options.device)
        return load_model(self.options.model, self.options.decoder, device).network, device

    def _threads(self) -> int:
        on_cpu = choose_device(self.options.device).type == "cpu"
        cores = available_cores() if on_cpu else min(available_cores(), _GPU_THREADS)
        return self.options.threads or cores

    def chunk_size(self, entries: int) -> int:
        """A size that shares so many events evenly among the threads."""
        most, smallest = _CPU_CHUNKS[self.model.network.decoder]
        if choose_device(self.options.device).type != "cpu":
            most = _GPU_CHUNK
        threads = self._threads()
        chunks = threads * max(1, -(-entries // (threads * most)))
        return max(-(-entries // chunks), smallest)

    @property
    def _needs(self) -> Needs:
        slots, tagged_b = self.topology.slots, self.options.tagged_b
        if self.options.partial or self.options.fatjets:
            return Needs(fewest_for_partial(self.topology), int(tagged_b and "b" in slots))
        return Needs(len(slots), tagged_b * slots.count("b"))

    def eligible(self, events: Events) -> tuple[Array, Array]:
        """Which events can be reconstructed, and which jets are selected. It runs no network."""
        status, passing, _ = screen(events, self.selection, self.topology, self._needs)
        return has_candidates(status), passing

    def select(self, events: Events) -> Selected:
        """The events that can be reconstructed, grouped for the network."""
        return select(
            events, self.selection, self.topology, self.model.network.config.max_jets, self._needs
        )

    def no_candidates(self) -> Candidates:
        """The result for no events, which still has every field."""
        nothing, none = np.zeros(0), np.zeros(0, np.int32)
        events = Events(none, {"btag": nothing.astype(bool), "label": none})
        events = replace(events, large_jets=events if self.options.fatjets else None)
        selected = Selected(nothing.astype(bool), none, [], nothing.astype(bool))
        return Assignments.collect(
            events, selected, [], self.topology, self.options.top_k
        ).candidates(self.options)

    def assign(self, events: Events, method: batching.Assign | None = None) -> Assignments:
        """One chunk's assignments, on the calling thread. `method` stands in for the network."""
        (network, device), options = self._network(), self.options
        request = Request(options.precision, options.top_k, options.tagged_b, options.fatjet_radius)
        selected = self.select(events)
        answers = batching.run(
            method or partial(network, request=request), selected.groups, network, device
        )
        return Assignments.collect(events, selected, answers, network.topology, options.top_k)

    def on_threads(self, work: Callable[[Events], T], chunks: Iterable[Events]) -> Iterator[T]:
        """The result of `work` for each chunk, in order.

        Each thread takes whole chunks, and torch gets one core in each: the tensors are too small
        to share out. Meanwhile the caller's thread is free to read and to write.
        """
        keep_freed_memory()
        callers = torch.get_num_threads()
        try:
            with exact_float32:
                yield from ordered_map(
                    work, chunks, self._threads(), partial(torch.set_num_threads, 1)
                )
        finally:
            torch.set_num_threads(callers)

    def stream(self, chunks: Iterable[Events]) -> Iterator[Candidates]:
        """The candidates of each chunk, in order."""
        return self.on_threads(lambda events: self.assign(events).candidates(self.options), chunks)

    def reconstruct(self, events: Events) -> Candidates:
        return Candidates.concatenate(list(self.stream(events.split(self.chunk_size(len(events))))))


def _check_abilities(model: Model, options: Options) -> None:
    """Refuse the options that a model was not trained for."""
    config = model.network.config
    if not isinstance(config, JointConfig):
        for name in ("partial", "fatjets", "top_k", "tagger", "tagged_b"):
            if getattr(options, name):
                raise PairtonError(
                    f"{option(name)} needs the joint method; the paper's gives one complete "
                    "assignment, from a yes/no tag"
                )
        return
    lacking = {
        "fatjets": (config.large_jets, "large-radius jets"),
        "partial": (config.partial, "events with few jets"),
        "tagger": (config.context, "likelihood ratios"),
    }
    for name, (able, what) in lacking.items():
        if getattr(options, name) and not able:
            raise PairtonError(
                f"{option(name)}: the model {model.name} was not trained on {what}; leave that "
                "out, or train one that is"
            )
