"""Labels from a generator record: find the topology's quarks, then the jets that they made."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.events import Array, Events, delta_r
from pairton_hep.topology import JETS, Topology

MATCH_RADIUS = 0.4
ORIGINS = ("W quark", "b-jet", "spare jet")


@dataclass(frozen=True)
class Particles:
    """A generator record, flat over the events of a chunk."""

    counts: Array
    pdg_id: Array
    mother: Array
    """Position within the event, or -1."""
    eta: Array
    phi: Array
    daughter: Array | None = None
    """The first daughter, where the format has it. It only serves to check the links."""
    pt: Array | None = None
    mass: Array | None = None

    @property
    def owner(self) -> Array:
        return np.repeat(np.arange(len(self.counts)), self.counts)


@dataclass(frozen=True)
class Quarks:
    """The true quark of each slot, [events, slots] each; NaN where the event has none."""

    pt: Array
    eta: Array
    phi: Array
    mass: Array

    @classmethod
    def of(cls, particles: Particles, topology: Topology) -> Quarks:
        index = _find_quarks(particles, topology)
        zeros = np.zeros(len(particles.eta))
        columns = (particles.pt, particles.eta, particles.phi, particles.mass)
        return cls(*(np.append(zeros if c is None else c, np.nan)[index] for c in columns))

    def distances(self, jets: Events) -> Array:
        """[jets, slots]: ΔR from each jet to each quark of its event."""
        eta, phi = self.eta[jets.owner], self.phi[jets.owner]
        own = (np.broadcast_to(jets.jets[name][:, None], eta.shape) for name in ("eta", "phi"))
        return delta_r(eta, phi, *own)


def label_jets(events: Events, quarks: Quarks) -> Array:
    """Each jet's slot + 1, or 0.

    A quark takes its nearest jet within `MATCH_RADIUS`; a jet that two quarks claim is unmatched.
    """
    label = np.zeros(len(events.owner), np.int8)
    claims = np.zeros(len(events.owner), np.int8)
    for slot, distance in enumerate(quarks.distances(events).T):
        near = np.flatnonzero(distance < MATCH_RADIUS)
        near = near[np.argsort(distance[near], kind="stable")]
        nearest = near[np.unique(events.owner[near], return_index=True)[1]]
        label[nearest] = slot + 1
        claims[nearest] += 1
    return np.where(claims == 1, label, 0)


def label_large_jets(large: Events, quarks: Quarks, topology: Topology, radius: float) -> Array:
    """For each large jet, the position + 1 of the largest resonance whose quarks all lie in it."""
    inside, label = quarks.distances(large) < radius, np.zeros(len(large.owner), np.int8)
    for position, node in sorted(topology.with_jets.items(), key=lambda item: len(item[1].slots)):
        if topology.resonances[node.kind].large_jet:
            label[inside[:, node.slots].all(1)] = position + 1
    return label


def jet_origins(events: Events, topology: Topology) -> Array:
    """Each jet's position in `ORIGINS`, from its label."""
    origins = [2, *(int(slot == "b") for slot in topology.slots)]
    return np.array(origins)[events.jets["label"]]


def is_right(labels: Array, topology: Topology) -> Array:
    """[events, resonances with jets], given the label of the jet in each slot, [events, slots].

    A resonance is right if its jets are those of any true one of its kind, in an equivalent order.
    """
    right = []
    for node in topology.with_jets.values():
        orders = np.array(topology.symmetries(node.kind))
        true = np.array([topology.nodes[i].slots for i in topology.kinds[node.kind]]) + 1
        allowed = true[:, orders].reshape(-1, len(node.slots))
        right.append((labels[:, None, node.slots] == allowed).all(2).any(1))
    return np.stack(right, 1)


def slot_jets(events: Events, topology: Topology) -> Array:
    """[events, slots]: the position in the flat jets that each slot is labelled with, or -1."""
    result = np.full((len(events), len(topology.slots)), -1)
    jets = np.flatnonzero(events.jets["label"])
    result[events.owner[jets], events.jets["label"][jets] - 1] = jets
    return result


def _find_quarks(particles: Particles, topology: Topology) -> Array:
    """[events, slots]: the particle behind each slot, or -1."""
    species, owner = np.abs(particles.pdg_id), particles.owner
    parent = _decay_parents(particles, topology)

    # For each kind: the particles that decayed that way, and their quarks in slot order.
    found: dict[str, tuple[Array, Array]] = {}
    for kind in topology.kinds:
        decay = topology.decay(kind)
        valid = species == topology.resonances[kind].pdg_id
        products = {}
        for name, wanted in Counter(decay).items():
            if name in found:
                members, quarks = found[name]
            else:
                members = np.flatnonzero(np.isin(species, _species(name, decay)) & (parent >= 0))
                quarks = members[:, None][:, : int(name in JETS)]
            order = np.argsort(parent[members], kind="stable")
            parents = parent[members[order]]
            number = np.bincount(parents[parents >= 0], minlength=len(valid))
            if name == "lepton":  # a radiated photon may have become a pair of them
                number = np.where(number > wanted, wanted + (number - wanted) % 2, number)
            valid &= number == wanted
            products[name] = parents, quarks[order]
        members = np.flatnonzero(valid)
        columns = [
            products[name][1][np.searchsorted(products[name][0], members) + decay[:i].count(name)]
            for i, name in enumerate(decay)
        ]
        found[kind] = members, np.concatenate(columns, axis=1)

    result = np.full((len(particles.counts), len(topology.slots)), -1)
    seen: Counter[str] = Counter()
    for node in (topology.nodes[i] for i in topology.roots):
        members, quarks = found[node.kind]
        makers = [r.pdg_id for r in topology.resonances.values() if node.kind in r.decay]
        free = (parent[members] < 0) | ~np.isin(species[parent[members]], makers)
        members, quarks = members[free], quarks[free]
        order = np.lexsort((particles.pdg_id[members] < 0, owner[members]))  # antiparticles last
        event = owner[members[order]]
        take = np.arange(len(event)) - np.searchsorted(event, event) == seen[node.kind]
        result[event[take, None], node.slots] = quarks[order[take]]
        seen[node.kind] += 1
    return result


def _species(name: str, decay: tuple[str, ...]) -> tuple[int, ...]:
    light = (1, 2, 3, 4, 21)
    return {
        "b": (5,) if "jet" in decay else (1, 3, 5),  # one top in 200 decays to s
        "jet": light if "b" in decay else (*light, 5),
        "lepton": (11, 13),
        "neutrino": (12, 14),
    }[name]


def _decay_parents(particles: Particles, topology: Topology) -> Array:
    """For each decay product, the first copy of the particle that it came from; otherwise -1.

    A generator copies a particle each time that it radiates or recoils. Only the last copy decays.
    """
    pdg_id = particles.pdg_id
    size = np.repeat(particles.counts, particles.counts)
    offset = np.repeat(np.cumsum(particles.counts) - particles.counts, particles.counts)
    resonant = np.isin(np.abs(pdg_id), [r.pdg_id for r in topology.resonances.values()])
    mother = np.where(particles.mother >= 0, particles.mother + offset, -1)

    stale = bool(np.any(particles.mother >= size))
    if particles.daughter is not None and not stale:
        decayed = np.flatnonzero(resonant & (particles.daughter >= 0))
        daughter = particles.daughter[decayed]
        stale = bool(np.any(daughter >= size[decayed]))
        # A few links in a sound record are not mutual, where a particle has two mothers.
        stale = stale or 2 * np.sum(mother[daughter + offset[decayed]] != decayed) > len(decayed)
    if stale:
        raise PairtonError(
            "the truth particles' mother and daughter indices are stale, as happens when a card "
            "filters them; write Delphes/allParticles unfiltered"
        )

    copy = resonant & (mother >= 0) & (pdg_id[mother] == pdg_id)
    first = np.where(copy, mother, np.arange(len(mother)))
    for _ in range(8):  # each pass doubles the length of the chains that are resolved
        first = first[first]
    last = resonant.copy()
    last[mother[copy]] = False
    return np.where((mother >= 0) & last[mother], first[mother], -1)
