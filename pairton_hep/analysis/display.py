"""Draw one event in η and φ, with its chosen resonances, their runners-up and any truth."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import awkward as ak
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle

from pairton_hep.analysis.figures import new_figure, styled
from pairton_hep.analysis.histograms import title
from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.arguments import Arguments
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.selection import Status
from pairton_hep.model.assignments import upload
from pairton_hep.model.paper.network import PaperNetwork
from pairton_hep.outputs import matching
from pairton_hep.outputs.assignments import Assignments, polar
from pairton_hep.reconstruct import Pairton
from pairton_hep.topology import Topology

_RUNNERS_UP = 2
_VERDICTS = {matching.RIGHT: "right", matching.WRONG: "wrong", matching.UNMATCHED: "unmatched"}
Point = tuple[float, float]


def _color(kind: str, topology: Topology) -> str:
    return ("C1", "C0", "C2", "C4", "C5")[list(topology.sizes).index(kind) % 5]


def _join(ax: Any, first: Point, second: Point, **style: Any) -> None:
    """A line the short way round in φ, which may leave the panel and come back."""
    turn = 2 * np.pi * np.round((first[1] - second[1]) / (2 * np.pi))
    ax.plot([first[0], second[0]], [first[1], second[1] + turn], zorder=1, **style)
    if turn:
        ax.plot([first[0], second[0]], [first[1] - turn, second[1]], zorder=1, **style)


def _true_names(topology: Topology) -> list[str]:
    """For each slot, such as ``b₁`` and ``q₁`` for the jets of the first top."""
    names = {}
    for number, root in enumerate(sorted(topology.roots), 1):
        for slot in topology.nodes[root].slots:
            names[slot] = f"${'b' if topology.slots[slot] == 'b' else 'q'}_{{{number}}}$"
    return [names[slot] for slot in sorted(names)]


@dataclass(frozen=True)
class _Event:
    answer: Assignments
    radius: float

    @property
    def jets(self) -> dict[str, Array]:
        return self.answer.events.jets

    def at(self, jet: int) -> Point:
        return self.jets["eta"][jet], (self.jets["phi"][jet] + np.pi) % (2 * np.pi) - np.pi

    def draw_objects(self, ax: Any) -> None:
        """Jets with an area that follows their pT, each with its index and its true origin."""
        events, passing = self.answer.events, self.answer.selected.passing
        names = ["", *_true_names(self.answer.topology)]
        real = (self.jets["pt"] > 0) & np.isfinite(self.jets["eta"] + self.jets["phi"])
        for jet in np.flatnonzero(real).tolist():
            color = ("C3" if self.jets["btag"][jet] else "dimgrey") if passing[jet] else "none"
            size = 4 * min(self.jets["pt"][jet], 600)
            ax.scatter(
                *self.at(jet), s=size, facecolor=color, edgecolor="dimgrey", alpha=0.85, zorder=2
            )
            truth = f" {names[self.jets['label'][jet]]}" if "label" in self.jets else ""
            offset = 2 + size**0.5 / 2.6
            ax.annotate(
                f"{jet}{truth}",
                self.at(jet),
                (offset, offset),
                textcoords="offset points",
                fontsize=13,
            )
        for (_, eta, phi, _), marker in zip(
            self.answer.leptons[:1].reshape(-1, 4), "*X", strict=False
        ):
            ax.scatter(eta, phi, s=200, marker=marker, color="C2", zorder=3)
        if (large := events.large_jets) is not None:
            for index in np.flatnonzero(large.jets["pt"] > 0).tolist():
                self._circle(ax, index, edgecolor="silver", linestyle=":")
        reach = max(3.0, 0.6 + np.abs(self.jets["eta"][passing]).max(initial=0))
        ax.set(xlim=(-reach, reach), ylim=(-3.5, 3.5), xlabel=r"$\eta$", ylabel=r"$\phi$")

    def _circle(self, ax: Any, index: int, **style: Any) -> Point:
        large = self.answer.events.large_jets
        assert large is not None
        eta, phi = large.jets["eta"][index], large.jets["phi"][index]
        for turn in (-2 * np.pi, 0, 2 * np.pi):
            ax.add_patch(Circle((eta, phi + turn), self.radius, fill=False, **style))
        return eta, phi

    def draw_assignment(self, ax: Any, answer: Assignments) -> str:
        """Each resonance's own edges, as in the paper's graphs. Returns their masses as text."""
        topology = answer.topology
        masses: list[str] = []
        points: dict[int, set[Point]] = {}
        for position, node in reversed(topology.with_jets.items()):
            style = {"color": _color(node.kind, topology), "linewidth": 2.5}
            groups = [
                points[i] for i, other in topology.with_jets.items() if other.parent == position
            ]
            own = [node.products[i] for i in topology.index_fields(node.kind).values()]
            groups += [{self.at(jet)} for jet in answer.jets[0, own] if jet >= 0]
            if node.leptons and answer.is_present(position)[0]:
                groups.append(
                    {(eta, phi) for _, eta, phi, _ in answer.leptons[0, list(node.leptons)]}
                )
            if (large := answer.large_jet_of(position)[0]) >= 0:
                groups = [{self._circle(ax, large, edgecolor=style["color"], linewidth=2.5)}]
            for these, those in combinations(groups, 2):
                for first, second in ((a, b) for a in these for b in those):
                    _join(ax, first, second, **style)
            points[position] = set().union(*groups)
            if node.parent is None and points[position]:
                masses.insert(
                    0, f"{title(node.kind)} {polar(answer.momentum(position))['mass'][0]:.0f}"
                )
        return ", ".join(masses) + " GeV"


def _verdict(answer: Assignments) -> str:
    if "label" not in answer.events.jets:
        return ""
    return f" ({_VERDICTS[matching.judge(answer).event_match()[0]]})"


def _draw_steps(event: _Event, network: PaperNetwork, axes: list[Any]) -> None:
    """For each of the paper's steps: the edges that it predicts, and those chosen so far."""
    (group,), topology = event.answer.selected.groups, network.topology
    with torch.inference_mode():
        embedded = network.embed(upload(group.inputs, torch.device("cpu")))
        decoded = network.decode(embedded)
    first, done = len(topology.leptons), list[str]()
    places = [(eta, phi) for _, eta, phi, _ in event.answer.leptons[0]] + [
        event.at(j) for j in group.jets[0]
    ]
    for number, (step, logits, ax) in enumerate(
        zip(network.steps, decoded.logits, axes, strict=True), 1
    ):
        done += step
        for graph, kind in enumerate(topology.sizes):
            color = _color(kind, topology)
            for i, j in combinations(range(len(places)), 2) if kind in step else ():
                chance = float(logits[graph, i, j, 0].sigmoid())
                if chance > 0.03 and j >= first:
                    _join(
                        ax,
                        places[i],
                        places[j],
                        color=color,
                        alpha=0.15 + 0.5 * chance,
                        linewidth=1 + 7 * chance,
                    )
            for candidate in decoded.chosen[kind][: done.count(kind)]:
                for i, j in combinations(embedded.tables.members(kind)[candidate[0]].tolist(), 2):
                    _join(ax, places[i], places[j], color="black", linewidth=1.2, linestyle="--")
        ax.set_title(f"Step {number}: {' and '.join(map(title, step))}")


def _legend(event: _Event, figure: Figure, *, steps: bool) -> None:
    topology = event.answer.topology
    dot = {"marker": "o", "linestyle": "none", "markersize": 10, "markeredgecolor": "dimgrey"}
    handles = [
        Line2D([], [], markerfacecolor=color, label=label, **dot)  # type: ignore[arg-type]
        for label, color in (("Jet", "dimgrey"), ("b-tagged", "C3"), ("Not selected", "none"))
    ]
    handles += [
        Line2D([], [], color=_color(k, topology), linewidth=2.5, label=title(k))
        for k in topology.sizes
    ]
    if steps:
        handles.append(Line2D([], [], color="black", linestyle="--", label="Chosen so far"))
    if "label" in event.jets:
        handles.append(Line2D([], [], linestyle="none", label="$b_1$, $q_1$: the truth"))
    figure.legend(
        handles=handles, loc="outside lower center", ncols=min(len(handles), 3 * len(figure.axes))
    )


def draw_event(pairton: Pairton, events: Events) -> Figure:
    """`events` holds the one event."""
    network = pairton.model.network
    if not isinstance(network, PaperNetwork) and not pairton.options.top_k:
        pairton = pairton.updated(top_k=_RUNNERS_UP)
    (answer,) = pairton.on_threads(pairton.assign, [events])
    event, found = _Event(answer, pairton.options.fatjet_radius), bool(len(answer.jets))
    others = answer.runners_up() if found else []
    others = [other for other in others if other.whole[0]]
    steps = len(network.steps) if found and isinstance(network, PaperNetwork) else 0
    panels = 1 + len(others) + steps
    with styled():
        columns = min(panels, 2 if panels == 4 else 3)
        figure = new_figure(-(-panels // columns) * 1.1, columns * 0.85 + 0.15)
        axes = [figure.add_subplot(-(-panels // columns), columns, i + 1) for i in range(panels)]
        for ax in axes:
            event.draw_objects(ax)
        if steps and isinstance(network, PaperNetwork):
            _draw_steps(event, network, axes[:steps])
        for rank, (shown, ax) in enumerate(
            zip([answer, *others] if found else [], axes[steps:], strict=False)
        ):
            name = f"Runner-up {rank}" if rank else "Chosen"
            masses = event.draw_assignment(ax, shown)
            ax.set_title(
                f"{name}: probability {shown.probabilities[0, -1]:.2f}{_verdict(shown)}\n{masses}"
            )
        if not found:
            reasons = str(Status(int(answer.selected.status[0])).name).lower().replace("_", " ")
            axes[0].set_title(f"No candidates: {reasons}")
        _legend(event, figure, steps=bool(steps))
    return figure


def display(jets: ak.Array | ak.Record, pairton: Pairton | None = None, **options: Any) -> Figure:
    """Draw one event, such as ``events[7]`` or ``events.Jet[7]``, and return the figure.

    The keywords are those of a call of `Pairton`. Any truth in the event is shown too.
    """
    arguments = Arguments.of(jets, options.pop("mask", None), options.pop("inputs", {}), options)
    pairton = (pairton or Pairton.load()).updated(**arguments.options)
    events = arguments.read(pairton.options, pairton.topology, any_truth=True)
    if len(events) != 1:
        raise PairtonError(f"display draws one event, not {len(events)}; give events[N]")
    return draw_event(replace(pairton), events)
