"""From the joint posterior to an answer: the best complete assignment, or the surest resonances."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pairton_hep.model.assignments import by_descending_pt, descend, same_assignment, slot_table
from pairton_hep.model.combinations import Tables
from pairton_hep.model.joint.boosted import BoostedPosterior, Form
from pairton_hep.model.joint.posterior import with_daughters
from pairton_hep.model.network import Answer, Request
from pairton_hep.model.search import search

if TYPE_CHECKING:
    from pairton_hep.model.joint.network import Scored

_FORBIDDEN = -1e4
_NEGLIGIBLE = -70.0  # a score whose weight counts for nothing, even beside the largest others


def _has_untagged_b(kind: str, scored: Scored) -> Tensor:
    """[candidates, batch]: whether a b-quark of the candidate would take an untagged jet."""
    tables = scored.posterior.tables
    node = tables.topology.nodes[tables.topology.kinds[kind][0]]
    b_slots = [i for i, slot in enumerate(node.slots) if tables.topology.slots[slot] == "b"]
    return (scored.inputs[4][tables.members(kind)[:, b_slots]] == 0).any(1)


def _ranked(scored: Scored, request: Request) -> tuple[Tensor, Tensor]:
    """The best complete assignments that the request allows, and their probabilities, in order."""
    posterior, tables = scored.posterior, scored.posterior.tables
    assert posterior.shortlist is not None
    final_state, searching = tables.topology.patterns[0], posterior.search
    if request.tagged_b:
        forbidden = {kind: _has_untagged_b(kind, scored) for kind in final_state}
        scores = {k: searching.scores[k].masked_fill(f, _FORBIDDEN) for k, f in forbidden.items()}
        searching = search(scores, tables)
    # Reranking moves only those on the shortlist, so so many more hold the best of all.
    listed = searching.best(final_state, posterior.shortlist.shape[1] + request.top_k + 1)
    probabilities = posterior.probability(listed)
    if request.tagged_b:
        barred = [forbidden[k].gather(0, c) for k, c in zip(final_state, listed, strict=True)]
        probabilities = probabilities.masked_fill(torch.stack(barred).any(0), -1)
    probabilities, order = probabilities.sort(dim=0, descending=True, stable=True)
    return listed.gather(1, order.expand_as(listed)), probabilities


def _runners_up(scored: Scored, request: Request, answer: Answer, chosen: Tensor | None) -> Answer:
    """Add the best complete assignments other than `chosen`. Where they run out, jets are -1."""
    tables, batch = scored.posterior.tables, len(answer.jets)
    jets = answer.jets.new_full((batch, request.top_k, len(tables.topology.slots)), -1)
    chances = answer.probabilities.new_zeros(batch, request.top_k)
    if scored.posterior.shortlist is not None:
        listed, probabilities = _ranked(scored, request)
        if chosen is not None:
            probabilities = probabilities.masked_fill(
                same_assignment(listed, chosen[:, None], tables), -1
            )
        probabilities, order = probabilities.topk(min(request.top_k, len(probabilities)), dim=0)
        for rank, row in enumerate(order):
            assignment = listed.gather(1, row.expand(len(listed), 1, -1))[:, 0]
            assignment = by_descending_pt(assignment, scored.kinematics.momenta, tables)
            exists = probabilities[rank] >= 0
            jets[:, rank] = torch.where(exists[:, None], slot_table(assignment, tables), -1)
            chances[:, rank] = probabilities[rank].clamp(min=0)
    return replace(answer, runner_up_jets=scored.to_selected(jets), runner_up_probabilities=chances)


def complete(scored: Scored, request: Request) -> Answer:
    """The most probable assignment of the whole final state."""
    posterior, tables = scored.posterior, scored.posterior.tables
    if request.tagged_b:
        assignment, probability = (x[..., 0, :] for x in _ranked(scored, request))
    else:
        assignment, probability = posterior.best()
    assignment = by_descending_pt(assignment, scored.kinematics.momenta, tables)
    weights = with_daughters(posterior.outermost_weights(), tables)
    of_resonances = [
        weights[tables.topology.nodes[position].kind].gather(0, candidate[None])[0]
        / posterior.total
        for position, candidate in descend(assignment, tables).items()
    ]
    probabilities = torch.stack([*of_resonances, probability], 1).clamp(0, 1)
    answer = Answer(scored.to_selected(slot_table(assignment, tables)), probabilities)
    return _runners_up(scored, request, answer, assignment) if request.top_k else answer


class _Choices:
    """The candidates of one kind of the final state, in one list: resolved, then each form."""

    def __init__(self, kind: str, tables: Tables, boosted: BoostedPosterior | None) -> None:
        self.kind, self.tables = kind, tables
        self.sources: list[str | Form] = [kind] * (kind in tables.kinds)
        self.bits = [tables.candidate_bits(kind)] if self.sources else []
        if boosted is not None:
            own = [form for form in boosted.scores if form.kind == kind]
            self.sources += own
            self.bits += [boosted.bits[form].flatten(0, 1) for form in own]

    def joined(self, values: dict[str | Form, Tensor]) -> Tensor:
        return torch.cat([values[source].flatten(0, -2) for source in self.sources])

    def locate(self, choice: Tensor) -> list[tuple[str | Form, Tensor, Tensor]]:
        """For each source: whether `choice` is one of its own, and which."""
        start, found = 0, []
        for source, bits in zip(self.sources, self.bits, strict=True):
            own = (choice >= start) & (choice < start + len(bits))
            found.append((source, own, torch.where(own, choice - start, 0)))
            start += len(bits)
        return found


def _choose_greedily(
    lists: dict[str, _Choices], chances: dict[str, Tensor], final_state: tuple[str, ...]
) -> list[Tensor]:
    """Take the surest candidate, then the surest that shares no jet with it, and so on.

    Returns a position in its list for each resonance of the final state, or -1.
    """
    some = next(iter(chances.values()))[0]
    chosen = [torch.full_like(some, -1, dtype=torch.int64) for _ in final_state]
    bits = {k: torch.cat([b.expand(-1, len(some)) for b in lists[k].bits]) for k in chances}
    used = torch.zeros_like(some, dtype=torch.int32)
    for _ in final_state:
        offers = {k: torch.where(bits[k] & used == 0, c, -1).max(0) for k, c in chances.items()}
        open_roots = [i for i, kind in enumerate(final_state) if kind in offers]
        values = [torch.where(chosen[i] < 0, offers[final_state[i]].values, -1) for i in open_roots]
        value, winner = torch.stack(values).max(0)
        for number, i in enumerate(open_roots):
            takes, offer = (winner == number) & (value >= 0), offers[final_state[i]].indices
            chosen[i] = torch.where(takes, offer, chosen[i])
            used = used | takes * bits[final_state[i]].gather(0, offer[None])[0]
    return chosen


def partial(scored: Scored, request: Request, boosted: BoostedPosterior | None) -> Answer:
    """The resonances of the final state that are most probably right, as many as the jets allow."""
    tables, topology = scored.posterior.tables, scored.posterior.tables.topology
    marginals, total = _marginals(scored, boosted)
    final_state = topology.patterns[0]
    lists = {kind: _Choices(kind, tables, boosted) for kind in final_state}
    offered = dict(marginals)
    if boosted is not None:  # a candidate that cannot exist has no weight worth the name
        offered |= {f: torch.where(s > -30, marginals[f], -1) for f, s in boosted.scores.items()}
    if request.tagged_b:
        offered = _with_tagged_b(offered, scored)
    chances = {kind: found.joined(offered) for kind, found in lists.items() if found.sources}

    batch, nodes = len(total), list(topology.with_jets)
    jets = torch.full((len(topology.slots), batch), -1, device=total.device)
    large = torch.full((len(nodes), batch), -1, device=total.device)
    probabilities = total.new_zeros(len(nodes) + 1, batch)
    taken = {source: torch.zeros_like(m, dtype=torch.bool) for source, m in marginals.items()}
    chosen = _choose_greedily(lists, chances, final_state) if chances else []
    for root, kind, choice in zip(topology.roots, final_state, chosen, strict=False):
        for source, own, index in lists[kind].locate(choice):
            taken[source].flatten(0, -2).scatter_(
                0, index[None], own[None] | taken[source].flatten(0, -2).gather(0, index[None])
            )
            described = _describe(source, index, root, marginals, tables)
            for table, entries in zip((jets, large, probabilities), described, strict=True):
                for row, value in entries.items():
                    table[row] = torch.where(own, value, table[row])
    number = sum((choice >= 0).int() for choice in chosen)
    probabilities[-1] = _weight_with(taken, number, scored, boosted) / total if chosen else 0

    answer = Answer(
        scored.to_selected(jets.T),
        probabilities.T.clamp(0, 1),
        None if boosted is None else large.T,
    )
    if not request.top_k:
        return answer
    whole = scored.posterior.shortlist is not None
    return _runners_up(scored, request, answer, torch.stack(chosen) if whole else None)


def _marginals(
    scored: Scored, boosted: BoostedPosterior | None
) -> tuple[dict[str | Form, Tensor], Tensor]:
    """How probably each candidate is right, with or without its parent; and the total weight."""
    posterior = scored.posterior
    marginals: dict[str | Form, Tensor] = {}
    if boosted is None:
        marginals.update(posterior.marginals().items())
        return marginals, posterior.total
    resolved, forms, total = boosted.outermost()
    marginals.update([*with_daughters(resolved, posterior.tables).items(), *forms.items()])
    for form, chances in forms.items():
        if form.has_jet:  # a large jet is also a W whenever it is one beside the right b
            alone = Form(form.merged, form.merged)
            marginals[alone] = marginals[alone] + chances.sum(1, keepdim=True)
    return marginals, total


def _with_tagged_b(offered: dict[str | Form, Tensor], scored: Scored) -> dict[str | Form, Tensor]:
    tables, result = scored.posterior.tables, dict(offered)
    for source, chances in offered.items():
        if isinstance(source, str):
            result[source] = chances.masked_fill(_has_untagged_b(source, scored), -1)
        elif source.has_jet and "b" in tables.topology.decay(source.kind):
            result[source] = chances.masked_fill(scored.inputs[4, tables.first_jet :] == 0, -1)
    return result


def _describe(
    source: str | Form,
    index: Tensor,
    root: int,
    marginals: dict[str | Form, Tensor],
    tables: Tables,
) -> tuple[dict[int, Tensor], dict[int, Tensor], dict[int, Tensor]]:
    """A chosen candidate's jets by slot, and its large jets and probabilities by resonance."""
    topology = tables.topology
    node, row = topology.nodes[root], list(topology.with_jets).index

    def chance(of: str | Form, which: Tensor) -> Tensor:
        return marginals[of].flatten(0, -2).gather(0, which[None])[0]

    if isinstance(source, str):
        jets = tables.members(source)[index, : len(node.slots)].T - tables.first_jet
        inner = descend(index[None], tables, (root,))
        chances = {row(i): chance(topology.nodes[i].kind, c) for i, c in inner.items()}
        return dict(zip(node.slots, jets, strict=True)), {}, chances
    if not source.has_jet:
        return {}, {row(root): index}, {row(root): chance(source, index)}
    daughter = next(i for i, other in topology.with_jets.items() if other.parent == root)
    (slot,) = set(node.slots) - set(topology.nodes[daughter].slots)
    large, jet = index // tables.jets, index % tables.jets
    chances = {
        row(root): chance(source, index),
        row(daughter): chance(Form(source.merged, source.merged), large),
    }
    return {slot: jet}, {row(daughter): large}, chances


def _weight_with(
    taken: dict[str | Form, Tensor],
    number: Tensor | int,
    scored: Scored,
    boosted: BoostedPosterior | None,
) -> Tensor:
    """[batch]: the weight of the assignments that hold all `number` chosen resonances.

    With all other candidates of the final state taken away, these are the assignments whose pattern
    has that many of its resonances.
    """
    tables = scored.posterior.tables
    final_state = tables.topology.patterns[0]

    def only_chosen(source: str | Form, kind: str, scores: Tensor) -> Tensor:
        return torch.where(taken[source], scores, _NEGLIGIBLE) if kind in final_state else scores

    posterior = scored.posterior if boosted is None else boosted.resolved
    resolved = {kind: only_chosen(kind, kind, s) for kind, s in posterior.search.scores.items()}
    if boosted is None:
        weights = replace(posterior, search=search(resolved, tables)).pattern_weights()
    else:
        forms = {form: only_chosen(form, form.kind, s) for form, s in boosted.scores.items()}
        weights = boosted.with_scores(resolved, forms).pattern_weights()
    held = [
        sum(min(p.count(k), final_state.count(k)) for k in set(p)) for p in tables.topology.patterns
    ]
    return (weights * (torch.tensor(held, device=weights.device)[:, None] >= number)).sum(0)
