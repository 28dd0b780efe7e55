"""Partial and boosted answers, against a plain enumeration of all assignments."""

import math
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import TINY, random_inputs, random_network

from pairton_hep.model.joint.boosted import Form
from pairton_hep.model.network import Request
from pairton_hep.topology import Topology

CONFIG = TINY.updated(partial=True, large_jets=True, shortlist=0)


def large_jets_on(inputs, first):
    """Two large jets, each around one of the hardest small ones; the third place is empty."""
    large = torch.zeros(7, 3, inputs.shape[-1])
    large[:3, :2] = inputs[:3, [first, -1]] + torch.tensor([250, 0.1, -0.1])[:, None, None]
    large[3:, :2] = torch.tensor([150, 90, 0.3, 0.6])[:, None, None]
    return large


def all_candidates(posterior, boosted):
    """(kind, jets used or covered, large jet, small jets of its own, score, is boosted)"""
    tables, found = posterior.tables, []
    for kind, scores in posterior.search.scores.items():
        size = tables.topology.sizes[kind]
        for members, score in zip(
            (tables.members(kind)[:, :size] - tables.first_jet).tolist(), scores[:, 0], strict=True
        ):
            found.append((kind, frozenset(members), None, tuple(members), float(score), False))
    for form, scores in boosted.scores.items() if boosted else ():
        for large in range(2):
            inside = {*np.flatnonzero(boosted.inside[large, :, 0]).tolist(), f"large {large}"}
            for jet, score in enumerate(scores[large, :, 0].tolist()):
                own = (jet,) * form.has_jet
                if not inside & set(own):
                    found.append((form.kind, frozenset({*inside, *own}), large, own, score, True))
    return found


def all_assignments(posterior, boosted):
    patterns, candidates = posterior.tables.topology.patterns, all_candidates(posterior, boosted)
    for number in range(max(map(len, patterns)) + 1):
        for chosen in combinations(candidates, number):
            whole = tuple(sorted(c[0] for c in chosen))
            if (
                whole in patterns
                and max(Counter(j for c in chosen for j in c[1]).values(), default=1) == 1
            ):
                rest = tuple(sorted(c[0] for c in chosen if not c[5]))
                score = sum(c[4] for c in chosen) + posterior.pattern_terms[patterns.index(rest), 0]
                if rest != whole:
                    score += boosted.pattern_terms[patterns.index(whole), 0]
                yield chosen, math.exp(score)


@pytest.mark.parametrize(
    ("name", "jets", "large"),
    [
        *(("ttbar", n, True) for n in (1, 2, 4, 6, 7)),
        *(("ttbar", n, False) for n in (3, 5)),
        ("ttbar-ljets", 3, False),
        ("ttbar-ljets", 4, True),
        ("tth", 5, False),
        ("tth", 5, True),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_answers_equal_brute_force(name, jets, large, seed):
    top = Topology.load(name)
    network = random_network(CONFIG, top, seed)
    inputs = random_inputs(jets + len(top.leptons), batch=1, seed=seed)
    large_jets = large_jets_on(inputs, len(top.leptons)) if large else None
    scored = network.score(inputs)
    boosted = network.large_jet_head(scored, large_jets, 0.8) if large else None
    posterior = boosted.resolved if large else scored.posterior
    every = list(all_assignments(posterior, boosted))
    total, chance = sum(weight for _, weight in every), Counter()
    for chosen, weight in every:
        for candidate in chosen:
            chance[candidate] += weight / total

    wanted, used, places = [], set(), Counter(top.patterns[0])
    for candidate, _ in chance.most_common():
        if places[candidate[0]] and not used & candidate[1]:
            wanted.append(candidate)
            used |= candidate[1]
            places[candidate[0]] -= 1

    with torch.inference_mode():
        answer = network(inputs, large_jets, Request())
    got, rows = {}, list(top.with_jets)
    for root in top.roots:
        own = tuple(j for j in answer.jets[0, list(top.nodes[root].slots)].tolist() if j >= 0)
        inner = [
            int(answer.large_jets[0, r]) if large else -1
            for r, i in enumerate(rows)
            if top.root_of(i) == root
        ]
        if own or max(inner) >= 0:
            key = top.nodes[root].kind, max(inner) if max(inner) >= 0 else None, own
            got[key] = float(answer.probabilities[0, rows.index(root)])
    assert got == pytest.approx({(c[0], c[2], c[3]): chance[c] for c in wanted}, rel=2e-3, abs=1e-7)
    together = sum(weight for chosen, weight in every if set(wanted) <= set(chosen)) / total
    assert float(answer.probabilities[0, -1]) == pytest.approx(together, rel=2e-3, abs=1e-7)


def test_a_large_jet_never_stands_beside_a_small_jet_inside_it():
    network, inputs = random_network(CONFIG), random_inputs(7, batch=50)
    boosted = network.large_jet_head(network.score(inputs), large_jets_on(inputs, 0), 0.8)
    assert boosted.inside[0, 0].all()
    assert not boosted.outermost()[1][Form("Top", "W")][boosted.inside].gt(1e-9).any()
