"""The joint decoder against a plain enumeration that shares none of its tables."""

import math
from collections import Counter, defaultdict
from itertools import permutations, product

import numpy as np
import pytest
import torch
from helpers import CPU, SMALL_PAPER, TINY, TTBAR, random_inputs, random_network, topology
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pairton_hep.common.errors import PairtonError
from pairton_hep.model import search as searching
from pairton_hep.model.assignments import Truth
from pairton_hep.model.combinations import Tables
from pairton_hep.model.joint.loss import distillation_losses, negative_log_likelihoods
from pairton_hep.model.search.beam import BeamSearch
from pairton_hep.model.search.exact import ExactSearch
from pairton_hep.topology import JETS, Topology


def signature(top, position, jets):
    """A resonance as nested sets, so that equivalent ones compare equal."""
    node = top.nodes[position]
    return node.kind, frozenset(
        (name, jets[p]) if name in JETS else signature(top, p, jets)
        for name, p in zip(top.decay(node.kind), node.products, strict=True)
        if name in JETS or name in top.sizes
    )


def assignments(top, n):
    """Every distinct set of outermost matched resonances, with one filling of the slots for it."""
    found = {}
    for present in product([True, False], repeat=len(top.slots)):
        matched = [
            i
            for i, node in enumerate(top.nodes)
            if node.slots and all(present[s] for s in node.slots)
        ]
        outermost = [i for i in matched if top.nodes[i].parent not in matched]
        slots = [s for i in outermost for s in top.nodes[i].slots]
        if len(slots) == sum(present):
            for order in permutations(range(n), len(slots)):
                jets = dict(zip(slots, order, strict=True))
                key = frozenset(signature(top, i, jets) for i in outermost)
                if key not in found:
                    inside = {signature(top, i, jets) for i in matched}
                    found[key] = inside, [jets.get(s, -1) for s in range(len(top.slots))]
    return found


def names(tables, kind):
    """The signature of each candidate."""
    top = tables.topology
    position = top.kinds[kind][0]
    rows = (tables.members(kind) - tables.first_jet).tolist()
    return [
        signature(top, position, dict(zip(top.nodes[position].slots, row, strict=False)))
        for row in rows
    ]


def check_against_enumeration(network, n, search=ExactSearch):
    top = network.topology
    inputs = random_inputs(n + len(top.leptons), batch=2, seed=n)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(searching, "ExactSearch", search)
        posterior, answer = network.score(inputs).posterior, network(inputs)
    chosen, probabilities = answer.jets, answer.probabilities
    corrections = torch.zeros(1, 2) if posterior.corrections is None else posterior.corrections
    tables, every = posterior.tables, assignments(top, n)
    named = {kind: names(tables, kind) for kind in top.sizes}
    assert all(len(set(these)) == len(these) for these in named.values())

    for event in range(2):
        score = {
            s: float(x)
            for k in named
            for s, x in zip(named[k], posterior.search.scores[k][:, event], strict=True)
        }
        term = dict(zip(top.patterns, posterior.pattern_terms[:, event].tolist(), strict=True))
        first = {a: sum(score[s] for s in a) + term[tuple(sorted(s[0] for s in a))] for a in every}
        complete = sorted((a for a in every if -1 not in every[a][1]), key=first.get, reverse=True)
        listed = [
            frozenset(named[k][c] for k, c in zip(top.patterns[0], row, strict=True))
            for row in posterior.shortlist[:, :, event].T.tolist()
        ]
        assert (
            len(set(listed)) == min(len(complete), network.config.shortlist or 1)
            or search is not ExactSearch
        )
        listed = listed[: len(complete)]
        np.testing.assert_allclose(
            [first[a] for a in listed], [first[a] for a in complete[: len(listed)]], atol=1e-4
        )

        final = first | {
            a: first[a] + float(c) for a, c in zip(listed, corrections[:, event], strict=False)
        }
        total = sum(map(math.exp, final.values()))
        marginal = defaultdict(float)
        for a, (inside, _) in every.items():
            for s in inside:
                marginal[s] += math.exp(final[a]) / total
        for kind, values in posterior.marginals().items():
            np.testing.assert_allclose(
                values[:, event], [marginal[s] for s in named[kind]], atol=1e-5, rtol=1e-3
            )

        jets = chosen[event].tolist()
        answer = frozenset(signature(top, i, jets) for i in top.roots)
        assert final[answer] == pytest.approx(max(final[a] for a in listed), abs=1e-4)
        wanted = [
            marginal[signature(top, i, jets)] for i, node in enumerate(top.nodes) if node.slots
        ]
        np.testing.assert_allclose(
            probabilities[event], [*wanted, math.exp(final[answer]) / total], rtol=1e-3
        )

        for a in [
            listed[-1],
            *list(every)[:: len(every) // 7 + 1],
        ]:  # the loss is the same likelihood
            slots = np.array([every[a][1]] * 2).T
            loss = negative_log_likelihoods(posterior, Truth.of(slots, tables))[1]
            assert float(loss[event]) == pytest.approx(math.log(total) - final[a], abs=1e-3)


@pytest.mark.parametrize("n", [6, 7, 8])
@pytest.mark.parametrize("changes", [{"shortlist": 0}, {"shortlist": 5}, {"redistribute": False}])
def test_ttbar_equals_brute_force(n, changes):
    check_against_enumeration(random_network(TINY.updated(**changes), seed=n), n)


def test_distillation_is_the_mean_loss_under_the_teachers_probabilities():
    inputs = random_inputs(6, batch=1)
    student, teacher = (random_network(seed=seed).score(inputs).posterior for seed in (0, 1))
    wanted = torch.zeros(2)
    for _, slots in assignments(TTBAR, 6).values():
        truth = Truth.of(np.array(slots)[:, None], student.tables)
        chance = (-negative_log_likelihoods(teacher, truth)[1]).exp()
        wanted += chance * torch.cat(negative_log_likelihoods(student, truth))
    torch.testing.assert_close(
        torch.cat(distillation_losses(student, teacher)), wanted, rtol=1e-4, atol=0
    )


def test_pruning_keeps_the_jets_that_the_trunk_ranks_highest():
    network, inputs = (
        random_network(TINY.updated(max_jets=16, searched_jets=8)),
        random_inputs(13, batch=20),
    )
    scored, answer = network.score(inputs), network(inputs)
    for logits, jets in zip(scored.jet_logits.T, answer.jets.tolist(), strict=True):
        assert len(set(jets)) == 6
        assert set(jets) <= set(logits.topk(8).indices.tolist())
    torch.testing.assert_close(
        network.probability(inputs, answer.jets.numpy().T), answer.probabilities[:, -1]
    )


@pytest.mark.parametrize(
    ("top", "n"),
    [
        (Topology.load("ttbar-ljets"), 6),
        (Topology.load("tth"), 8),
        (topology("X", X="H H", H="b b"), 6),
        (topology("T W", T="b W", W="jet jet"), 6),
        (topology("H H Z Z", H="b b", Z="jet jet"), 8),
        (topology("H H H", H="b b"), 7),
    ],
    ids=["ljets", "ttH", "X-HH", "tW", "HHZZ", "HHH"],
)
def test_other_topologies_equal_brute_force(top, n):
    check_against_enumeration(random_network(topology=top), n)


@st.composite
def topologies(draw):
    decays = {}
    for kind in "CBA":
        decays[kind] = draw(
            st.lists(st.sampled_from(["b", "jet", *decays]), min_size=2, max_size=3)
        )
    final_state = draw(st.lists(st.sampled_from("ABC"), min_size=1, max_size=3))
    used = set(final_state)
    for kind in "ABC":
        used |= set(decays[kind]) if kind in used else set()
    try:
        top = topology(
            " ".join(final_state), **{k: " ".join(d) for k, d in decays.items() if k in used}
        )
    except PairtonError:
        top = None
    assume(top and len(top.slots) <= 6)
    return top


@given(topologies(), st.integers(0, 1))
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
def test_random_topologies_equal_brute_force(top, extra):
    network = random_network(topology=top)
    check_against_enumeration(network, len(top.slots) + extra)
    jets = random_network(SMALL_PAPER, top)(random_inputs(len(top.slots) + extra)).jets
    assert all(len(set(row)) == len(top.slots) for row in jets.tolist())


@pytest.mark.parametrize(
    ("top", "n"),
    [(TTBAR, 6), (topology("H H H", H="b b"), 7), (topology("H Z Z", H="b b", Z="jet jet"), 7)],
)
def test_a_wide_enough_beam_is_exact(top, n):
    check_against_enumeration(
        random_network(topology=top), n, lambda s, t: BeamSearch(s, t, width=400)
    )


def test_a_narrow_beam_overstates_probabilities_but_finds_a_clear_winner():
    tables = Tables(TTBAR, 9, "distinct", CPU)
    torch.manual_seed(0)
    scores = {kind: 4 * torch.randn(len(tables.members(kind)), 20) for kind in TTBAR.sizes}
    exact, beam, factors = (
        ExactSearch(scores, tables),
        BeamSearch(scores, tables, 16),
        torch.ones(6, 20),
    )
    assert torch.all(beam.pattern_weights(factors).sum(0) < exact.pattern_weights(factors).sum(0))
    assert torch.all(
        beam.pattern_weights(factors).sum(0) > 0.7 * exact.pattern_weights(factors).sum(0)
    )
    assert torch.equal(*(s.best(("Top", "Top"), 1).sort(0).values for s in (exact, beam)))


@pytest.mark.parametrize(
    ("top", "most"),
    [(TTBAR, 21), (Topology.load("tth"), 14), (topology("T T T T", T="b W", W="jet jet"), 13)],
)
def test_the_stated_sizes_of_the_exact_search(top, most):
    assert searching.is_exact(Tables(top, most, "distinct", CPU))
    assert not searching.is_exact(Tables(top, most + 1, "distinct", CPU))


@pytest.mark.parametrize("config", [TINY.model_copy(update={"searched_jets": None}), SMALL_PAPER])
def test_four_tops_past_the_exact_size(config):
    network = random_network(config, topology("T T T T", T="b W", W="jet jet"))
    answer = network(random_inputs(16, batch=2))
    assert all(max(Counter(row).values()) == 1 for row in answer.jets.tolist())
    assert torch.all((answer.probabilities >= 0) & (answer.probabilities <= 1))
