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
from itertools import count, permutations, product
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from pairton_hep.common.errors import PairtonError, first_line, listing
from pairton_hep.common.settings import Settings

JETS = ("b", "jet")
LEPTONS = ("lepton", "neutrino")
MOST_SLOTS = 12
MOST_SLOTS_PER_RESONANCE = 4
_MOST_KINDS = 24
_LARGEST_FILE = 100_000  # bytes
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
    "match",
    "alternatives",
    "alt",
)
_SHIPPED = Path(__file__).parent / "topologies"

Pattern = tuple[str, ...]
_Mass = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]


class Resonance(Settings):
    pdg_id: int = Field(gt=0, strict=True)
    mass: _Mass
    decay: tuple[str, ...] = Field(min_length=2, max_length=6)
    large_jet: bool = Field(default=False, strict=True)
    """Whether one large-radius jet can stand for it."""
    mass_range: tuple[_Mass, _Mass] | None = None
    """If its mass is unknown: the range that `simulate` draws it from."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mass_range and not self.mass_range[0] <= self.mass <= self.mass_range[1]:
            raise ValueError("mass_range must be [lowest, highest], with mass between them")
        return self


@dataclass(frozen=True)
class Node:
    kind: str
    parent: int | None
    """Position of the parent in `Topology.nodes`."""
    products: tuple[int, ...]
    """For each decay product: a node, a slot, or a position in `Topology.leptons`."""
    slots: tuple[int, ...]
    leptons: tuple[int, ...]


def _too_many_jets(key: str) -> ValueError:
    return ValueError(
        f"{key}: leads to more than {MOST_SLOTS_PER_RESONANCE} jets; list its products in "
        "final_state instead"
    )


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
        if path.stat().st_size > _LARGEST_FILE:
            raise PairtonError(
                f"{path} is far too large for a topology file; give a short TOML file"
            )
        try:
            return cls.parse(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except UnicodeDecodeError:
            raise PairtonError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (tomllib.TOMLDecodeError, RecursionError, PairtonError) as error:
            raise PairtonError(f"{path}: {first_line(error)}") from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.resonances) > _MOST_KINDS:
            raise ValueError(f"resonances: has {len(self.resonances)}; use at most {_MOST_KINDS}")
        for kind in self.resonances:
            if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind):
                raise ValueError(f"resonances.{kind}: use letters and digits, with a capital first")
        fields = [self.field(kind) for kind in self.resonances] + list(_RESERVED)
        for kind in self.resonances:
            if fields.count(self.field(kind)) > 1:
                raise ValueError(f"resonances.{kind}: the output already has this name")
        particles: dict[str, int] = {}
        for kind in self.final_state:
            self._check_decay(kind, "final_state", (), particles)
        if unused := [kind for kind in self.resonances if kind not in self.kinds]:
            raise ValueError(f"resonances.{unused[0]}: not in final_state nor in any decay")
        if not 1 <= len(self.slots) <= MOST_SLOTS:
            raise ValueError(f"final_state: has {len(self.slots)} jets; use 1 to {MOST_SLOTS}")
        for node in self.nodes:
            decay, key = self.decay(node.kind), f"resonances.{node.kind}.decay"
            if len(node.slots) > MOST_SLOTS_PER_RESONANCE:
                raise _too_many_jets(key)
            if "neutrino" in decay and sorted(decay) != list(LEPTONS):
                raise ValueError(f'{key}: a neutrino needs the decay ["lepton", "neutrino"]')
        if sum(self.decay(node.kind).count("lepton") for node in self.nodes) > 1:
            raise ValueError("final_state: at most one lepton is supported")
        for node in self.nodes:
            if self.resonances[node.kind].large_jet:
                self._check_large_jet(node)
        return self

    def _check_large_jet(self, node: Node) -> None:
        key = f"resonances.{node.kind}.large_jet"
        if node.leptons:
            raise ValueError(f"{key}: a large jet cannot hold a lepton")
        if node.parent is not None:
            parent = self.nodes[node.parent]
            if (
                parent.parent is not None
                or parent.leptons
                or len(parent.slots) > len(node.slots) + 1
            ):
                raise ValueError(
                    f"{key}: its parent must be in final_state, and decay to it and one jet; or "
                    "list the parent's products in final_state instead"
                )

    def _check_decay(
        self, kind: str, key: str, ancestors: tuple[str, ...], particles: dict[str, int]
    ) -> None:
        """Check each kind once, and note in `particles` how many jets and leptons it leads to."""
        if kind not in self.resonances:
            known = [*self.resonances, *(JETS + LEPTONS if ancestors else ())]
            raise ValueError(f"{key}: unknown particle {kind!r}; use one of {listing(known)}")
        if kind in ancestors:
            raise ValueError(f"{key}: {kind} decays into itself")
        if len(ancestors) > MOST_SLOTS_PER_RESONANCE:
            raise ValueError(f"{key}: the decay chain is too long")
        key = f"resonances.{kind}.decay"
        for name in self.decay(kind):
            if name not in JETS + LEPTONS and name not in particles:
                self._check_decay(name, key, (*ancestors, kind), particles)
        particles[kind] = sum(particles.get(name, 1) for name in self.decay(kind))
        if particles[kind] > MOST_SLOTS_PER_RESONANCE + len(LEPTONS):
            raise _too_many_jets(key)

    def decay(self, kind: str) -> tuple[str, ...]:
        return self.resonances[kind].decay

    def daughters(self, kind: str) -> list[str]:
        """The resonances with jets that a kind decays to: for a top, its W."""
        return [name for name in self.decay(kind) if name in self.sizes]

    @cached_property
    def with_jets(self) -> dict[int, Node]:
        """The resonances that hold jets, by their position in `nodes`."""
        return {position: node for position, node in enumerate(self.nodes) if node.slots}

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
            children = self.daughters(kind)
            partial = combine(children)
            if not set(self.decay(kind)) & set(JETS):  # matched as soon as its children are
                partial.discard(tuple(sorted(children)))
            return {(kind,), *partial}

        def combine(kinds: list[str]) -> set[Pattern]:
            return {tuple(sorted(sum(parts, ()))) for parts in product(*map(outcomes, kinds))}

        complete = tuple(self.nodes[i].kind for i in self.roots)
        return (complete, *sorted(combine(list(complete)) - {complete}))

    def root_of(self, position: int) -> int:
        """The resonance of the final state that a resonance belongs to."""
        parent = self.nodes[position].parent
        return position if parent is None else self.root_of(parent)

    def symmetries(self, kind: str) -> list[tuple[int, ...]]:
        """The orders of slots that give the same resonance: for a top, (b q q') and (b q' q)."""
        blocks, start = [], 0
        for name in self.decay(kind):
            if name in JETS or name in self.sizes:
                inner = [(0,)] if name in JETS else self.symmetries(name)
                blocks.append((name, [tuple(start + i for i in order) for order in inner]))
                start += len(inner[0])
        orders: list[tuple[int, ...]] = []
        for swapped in permutations(blocks):
            if [name for name, _ in swapped] == [name for name, _ in blocks]:
                orders += [sum(parts, ()) for parts in product(*(inner for _, inner in swapped))]
        return orders

    @cached_property
    def measured(self) -> tuple[int, ...]:
        """The resonances whose common mass a fit measures: those of unknown mass, or else those of
        the same species as the first of the final state.
        """
        unknown = [kind for kind, resonance in self.resonances.items() if resonance.mass_range]
        species = self.resonances[[*unknown, *self.final_state][0]].pdg_id
        return tuple(
            i for i, n in self.with_jets.items() if self.resonances[n.kind].pdg_id == species
        )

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
