"""The decay tree and its symmetries: the only place that knows what a top or a W is.

Words used throughout the package:

kind
    A named resonance, such as ``Top``.
node
    One occurrence of a kind in the event, such as the second top.
slot
    A place for a jet, numbered depth first: for ttbar, b q q' b q q'.
pattern
    The kinds of the largest fully matched nodes of an event. A ttbar event that has lost one
    b-jet has the pattern (Top, W).
"""

from __future__ import annotations

import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import count, product
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from pairton_hep.errors import PairtonError, first_line, listing
from pairton_hep.settings import Settings

JETS = ("b", "jet")
LEPTONS = ("lepton", "neutrino")
MOST_SLOTS = 12
MOST_SLOTS_PER_RESONANCE = 4
_RESERVED = (
    "event",
    "prob",
    "status",
    "entry",
    "weight",
    "selected",
    "type",
    "fields",
    "layout",
    "mask",
)
_SHIPPED = Path(__file__).parent / "topologies"

Pattern = tuple[str, ...]


class Resonance(Settings):
    pdg_id: int = Field(gt=0, strict=True)
    mass: float = Field(gt=0, strict=True, allow_inf_nan=False)
    decay: tuple[str, ...] = Field(min_length=2, max_length=6)


@dataclass(frozen=True)
class Node:
    kind: str
    parent: int | None
    """Position of the parent in `Topology.nodes`."""
    products: tuple[int, ...]
    """For each decay product: a node, a slot, or a position in `Topology.leptons`."""
    slots: tuple[int, ...]
    leptons: tuple[int, ...]


class Topology(Settings):
    """A final state, as written in a topology file."""

    name: str = Field(pattern=r"^[\w-]+$")
    system: str | None = Field(default=None, pattern=r"^[\w-]+$")
    final_state: tuple[str, ...] = Field(min_length=1, max_length=MOST_SLOTS)
    resonances: dict[str, Resonance]
    min_btags: int = Field(default=2, ge=0)
    jet_inputs: tuple[str, ...] = ()
    event_inputs: tuple[str, ...] = ()
    pythia: tuple[str, ...] = ()

    @classmethod
    def load(cls, name: str | Path) -> Self:
        """Read a shipped topology by its name, or a TOML file."""
        shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}
        path = shipped.get(str(name), Path(name))
        if not path.is_file():
            raise PairtonError(f"no topology {name}; give a TOML file or one of {listing(shipped)}")
        try:
            return cls.parse(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except UnicodeDecodeError:
            raise PairtonError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (tomllib.TOMLDecodeError, PairtonError) as error:
            raise PairtonError(f"{path}: {first_line(error)}") from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for kind in self.resonances:
            if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind):
                raise ValueError(f"resonances.{kind}: use letters and digits, with a capital first")
        fields = [self.field(kind) for kind in self.resonances] + list(_RESERVED)
        for kind in self.resonances:
            if fields.count(self.field(kind)) > 1:
                raise ValueError(f"resonances.{kind}: the output already has this name")
        for kind in self.final_state:
            self._check_decay(kind, "final_state", ())
        if unused := [kind for kind in self.resonances if kind not in self.kinds]:
            raise ValueError(f"resonances.{unused[0]}: not in final_state nor in any decay")
        if not 1 <= len(self.slots) <= MOST_SLOTS:
            raise ValueError(f"final_state: has {len(self.slots)} jets; use 1 to {MOST_SLOTS}")
        for node in self.nodes:
            decay, key = self.decay(node.kind), f"resonances.{node.kind}.decay"
            if len(node.slots) > MOST_SLOTS_PER_RESONANCE:
                raise ValueError(
                    f"{key}: leads to more than {MOST_SLOTS_PER_RESONANCE} jets; "
                    "list its products in final_state instead"
                )
            if "neutrino" in decay and sorted(decay) != list(LEPTONS):
                raise ValueError(f'{key}: a neutrino needs the decay ["lepton", "neutrino"]')
        if sum(self.decay(node.kind).count("lepton") for node in self.nodes) > 1:
            raise ValueError("final_state: at most one lepton is supported")
        return self

    def _check_decay(self, kind: str, key: str, ancestors: tuple[str, ...]) -> None:
        if kind not in self.resonances:
            known = [*self.resonances, *(JETS + LEPTONS if ancestors else ())]
            raise ValueError(f"{key}: unknown particle {kind!r}; use one of {listing(known)}")
        if kind in ancestors:
            raise ValueError(f"{key}: {kind} decays into itself")
        if len(ancestors) > MOST_SLOTS_PER_RESONANCE:
            raise ValueError(f"{key}: the decay chain is too long")
        for name in dict.fromkeys(self.decay(kind)):
            if name not in JETS + LEPTONS:
                self._check_decay(name, f"resonances.{kind}.decay", (*ancestors, kind))

    def decay(self, kind: str) -> tuple[str, ...]:
        return self.resonances[kind].decay

    @cached_property
    def leptons(self) -> tuple[str, ...]:
        """The particles that are not jets. The network sees them in this order, before the jets."""
        used = {name for resonance in self.resonances.values() for name in resonance.decay}
        return tuple(name for name in LEPTONS if name in used)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every resonance of the event, depth first."""
        nodes: dict[int, Node] = {}
        next_node, next_slot = count(), count()

        def visit(kind: str, parent: int | None) -> int:
            here = next(next_node)
            products: list[int] = []
            slots: list[int] = []
            leptons: list[int] = []
            for name in self.decay(kind):
                if name in JETS:
                    slots.append(next(next_slot))
                    products.append(slots[-1])
                elif name in LEPTONS:
                    leptons.append(self.leptons.index(name))
                    products.append(leptons[-1])
                else:
                    products.append(visit(name, here))
                    slots += nodes[products[-1]].slots
                    leptons += nodes[products[-1]].leptons
            nodes[here] = Node(kind, parent, tuple(products), tuple(slots), tuple(leptons))
            return here

        for kind in self.final_state:
            visit(kind, None)
        return tuple(nodes[i] for i in range(len(nodes)))

    @cached_property
    def kinds(self) -> dict[str, tuple[int, ...]]:
        """The nodes of each kind. A kind comes after all kinds that it decays into."""
        order = sorted(self.nodes, key=lambda node: len(node.slots) + len(node.leptons))
        return {
            kind: tuple(i for i, node in enumerate(self.nodes) if node.kind == kind)
            for kind in dict.fromkeys(node.kind for node in order)
        }

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of jets in each kind that has any: the kinds that must be assigned."""
        sizes = {kind: len(self.nodes[nodes[0]].slots) for kind, nodes in self.kinds.items()}
        return {kind: size for kind, size in sizes.items() if size}

    @cached_property
    def slots(self) -> tuple[str, ...]:
        """``b`` or ``jet`` for each slot."""
        named = {
            slot: name
            for node in self.nodes
            for name, slot in zip(self.decay(node.kind), node.products, strict=True)
            if name in JETS
        }
        return tuple(named[slot] for slot in sorted(named))

    @cached_property
    def roots(self) -> tuple[int, ...]:
        """The nodes of the final state that hold jets, in the order of the complete pattern."""
        roots = (i for i, node in enumerate(self.nodes) if node.parent is None and node.slots)
        return tuple(sorted(roots, key=lambda i: self.nodes[i].kind))

    @cached_property
    def patterns(self) -> tuple[Pattern, ...]:
        """Every pattern that an event can have, the complete one first."""

        def outcomes(kind: str) -> set[Pattern]:
            children = [name for name in self.decay(kind) if name in self.sizes]
            partial = combine(children)
            if not set(self.decay(kind)) & set(JETS):  # matched as soon as its children are
                partial.discard(tuple(sorted(children)))
            return {(kind,), *partial}

        def combine(kinds: list[str]) -> set[Pattern]:
            return {tuple(sorted(sum(parts, ()))) for parts in product(*map(outcomes, kinds))}

        complete = tuple(self.nodes[i].kind for i in self.roots)
        return (complete, *sorted(combine(list(complete)) - {complete}))

    def index_fields(self, kind: str) -> dict[str, int]:
        """The output fields that hold a kind's own jets, with their positions in its decay."""
        decay = self.decay(kind)
        seen: Counter[str] = Counter()
        fields = {}
        for position, name in enumerate(decay):
            if name in JETS:
                seen[name] += 1
                stem = "bJetIdx" if name == "b" and len(set(decay)) > 1 else "jetIdx"
                fields[stem + (str(seen[name]) if decay.count(name) > 1 else "")] = position
        return fields

    @staticmethod
    def field(kind: str) -> str:
        """A kind's name in Python: ``LepTop`` is ``lep_top``."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind).lower()

    @property
    def system_name(self) -> str:
        """What histograms call the sum of the whole final state."""
        return self.system or self.name.replace("-", "_")
