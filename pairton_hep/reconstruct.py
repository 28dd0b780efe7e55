"""`Pairton`: awkward jets in, awkward candidates out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self, get_args

import awkward as ak
import torch

from pairton_hep import engine
from pairton_hep.arrays import ArrayColumns, is_lazy, jet_mask, like
from pairton_hep.candidates import Candidates, build
from pairton_hep.errors import PairtonError, listing
from pairton_hep.events import Events
from pairton_hep.io.weights import Model, load_model, shipped_models
from pairton_hep.layout import OWN_TAG, Columns, Layout
from pairton_hep.leptons import QUALITY_CUTS
from pairton_hep.model.config import Precision
from pairton_hep.model.network import Decoder
from pairton_hep.parallel import available_cores, ordered_map
from pairton_hep.selection import Selection, select
from pairton_hep.topology import Topology

_CPU_CHUNK, _GPU_CHUNK = 25_000, 250_000
_GPU_THREADS = 4  # enough to select and build; more would only make the GPU's batches smaller
_SMALLEST_CHUNK = 1_000


@dataclass(frozen=True)
class Pairton:
    """A trained model with its settings. Make one with `load`, then call it on jets.

    It is cheap to make and to pickle: the weights are read once in each process that uses them.
    """

    source: str | Path
    decoder: Decoder
    device: str
    precision: Precision
    threads: int | None
    selection: Selection
    columns: Columns

    @classmethod
    def load(
        cls,
        model: str | Path = "ttbar",
        *,
        decoder: Decoder = "joint",
        device: str = "auto",
        precision: Precision = "float32",
        threads: int | None = None,
        pt_min: float | None = None,
        eta_max: float | None = None,
        unit: Literal["GeV", "MeV"] = "GeV",
        jets: str | None = None,
        btag: str | None = None,
        btag_min: float | None = None,
        btag_bit: int | None = None,
        leptons: Sequence[str] = (),
        met: str | None = None,
    ) -> Self:
        """Load a shipped model by its name, or a weight file.

        The options are those of ``pairton-annotate``. The jet cuts, in GeV, default to those that
        the model was trained for, and `threads` to the cores that this process was given.
        """
        for name, value, kind in (
            ("decoder", decoder, Decoder),
            ("precision", precision, Precision),
        ):
            if value not in get_args(kind):
                raise PairtonError(f"no {name} {value}; use one of {listing(get_args(kind))}")
        if threads is not None and threads < 1:
            raise PairtonError("threads must be at least 1")
        if not isinstance(btag, str | None):
            raise PairtonError("load() takes a tagger's name; give an array of tags with the jets")
        source = model if str(model) in shipped_models() else Path(model).absolute()
        selection = load_model(model).selection.updated(pt_min=pt_min, eta_max=eta_max)
        names = {"jets": jets, "leptons": leptons, "met": met}
        tags = {"btag": btag, "btag_min": btag_min, "btag_bit": btag_bit}
        return cls(
            source,
            decoder,
            device,
            precision,
            threads,
            selection,
            Columns.parse({"unit": unit} | names | tags),
        )

    @property
    def model(self) -> Model:
        return load_model(self.source)

    @property
    def topology(self) -> Topology:
        return self.model.network.topology

    def __call__(
        self,
        jets: ak.Array,
        *,
        btag: ak.Array | str | None = None,
        btag_min: float | None = None,
        btag_bit: int | None = None,
        unit: Literal["GeV", "MeV"] | None = None,
        mask: ak.Array | None = None,
        leptons: ak.Array | Sequence[ak.Array] | None = None,
        met: ak.Array | None = None,
        inputs: Mapping[str, ak.Array] | None = None,
    ) -> ak.Array:
        """Reconstruct every event.

        `jets` is a list of jets for each event, or whole events, in which the jets and whatever
        else the model needs are then found as they are in a file.

        `btag` is the name of a field, or an array with a value for each jet. `mask` leaves jets
        out without moving the indices of the others. `leptons`, `met` and `inputs` serve the models
        that need them.

        The result has ``prob``, ``status`` and a list of candidates for each resonance, such as
        ``top`` and ``w``.
        """
        columns, arrays = self.columns.updated(unit=unit), {"jets": jets, "mask": mask}
        if btag is not None and not isinstance(btag, str):
            arrays[OWN_TAG], btag = btag, OWN_TAG
        if (btag, btag_min, btag_bit) != (None, None, None):
            tags = {"btag": btag or columns.btag, "btag_min": btag_min, "btag_bit": btag_bit}
            columns = Columns.parse(columns.model_dump() | tags)
        if leptons is not None:
            # The user's own choice of leptons stands: hide the fields that would be cut on.
            own = {
                f"Lepton{i}": these[[f for f in these.fields if f not in QUALITY_CUTS]]
                for i, these in enumerate(leptons if isinstance(leptons, Sequence) else [leptons])
            }
            columns, arrays = columns.updated(leptons=tuple(own)), arrays | own
        if met is not None:
            columns, arrays["MET"] = columns.updated(met="MET"), met
        given = {
            k: array for k, array in (arrays | dict(inputs or {})).items() if array is not None
        }
        call = partial(self._call, columns, tuple(given))
        if is_lazy(jets):
            return jets.map_partitions(call, *list(given.values())[1:], label="pairton")
        return call(*map(ak.Array, given.values()))

    def _call(self, columns: Columns, names: tuple[str, ...], *values: ak.Array) -> ak.Array:
        arrays = dict(zip(names, values, strict=True))
        jets, mask = arrays.pop("jets"), arrays.pop("mask", None)
        if jets.ndim == 2:
            table, columns = ArrayColumns({"Jet": jets} | arrays), columns.updated(jets="Jet")
        else:
            table = ArrayColumns.of_events(jets, arrays)
        events = Layout(table.names, columns, self.topology).read(table.fetch)
        if mask is not None:
            events = events.with_jets(mask=jet_mask(mask, events.counts))
        return like(self.reconstruct(events).to_awkward(jets.behavior), jets)

    def _workload(self) -> tuple[int, int]:
        """The number of threads, and the most events that one should take at a time."""
        if engine.choose_device(self.device).type == "cpu":
            return self.threads or available_cores(), _CPU_CHUNK
        return self.threads or min(available_cores(), _GPU_THREADS), _GPU_CHUNK

    def chunk_size(self, entries: int) -> int:
        """A size that shares so many events evenly among the threads."""
        threads, most = self._workload()
        chunks = threads * max(1, -(-entries // (threads * most)))
        return max(-(-entries // chunks), _SMALLEST_CHUNK)

    def reconstruct(self, events: Events, assign: engine.Assign | None = None) -> Candidates:
        chunks = events.split(self.chunk_size(len(events)))
        return Candidates.concatenate(list(self.stream(chunks, assign)))

    def stream(
        self, chunks: Iterable[Events], assign: engine.Assign | None = None
    ) -> Iterator[Candidates]:
        """The candidates of each chunk, in order. `assign` stands in for the network.

        Each thread takes whole chunks, and torch gets one core in each: the tensors are too small
        to share out. Meanwhile the caller's thread is free to read and to write.
        """
        device = engine.choose_device(self.device)
        network = load_model(self.source, device).network
        assign = assign or partial(network, decoder=self.decoder, precision=self.precision)

        def one(events: Events) -> Candidates:
            selected = select(events, self.selection, network.topology, network.config.max_jets)
            results = engine.run(assign, selected.groups, network, device)
            return build(events, selected.status, results, network.topology)

        callers = torch.get_num_threads()
        try:
            yield from ordered_map(
                one, chunks, self._workload()[0], partial(torch.set_num_threads, 1)
            )
        finally:
            torch.set_num_threads(callers)
