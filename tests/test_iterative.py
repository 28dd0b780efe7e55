"""The paper's graphs, masks and greedy steps, on examples small enough to work by hand."""

import math

import numpy as np
import pytest
import torch
from helpers import TINY, TTBAR, random_inputs, random_network

from pairton_hep.model import graphs
from pairton_hep.model.iterative import decode_greedily
from pairton_hep.model.joint import slot_table
from pairton_hep.model.network import Votes
from pairton_hep.model.tables import Tables
from pairton_hep.training.batches import Batch
from pairton_hep.training.losses import Truth, edge_loss

STEPS = [("W", 1), ("W", 1), ("Top", 2)]


@pytest.fixture(params=[False, True], ids=["pairs-once", "both-directions"])
def tables(request):
    return Tables(TTBAR, 7, request.param, torch.device("cpu"))


def candidate(tables, kind, *jets):
    return torch.from_numpy(tables.find(kind, np.array([jets])))


def picture(tables, value, visible=None):
    value = value[tables.edge, 0].int().tolist()
    shown = np.ones((7, 7)) if visible is None else visible[tables.edge, 0]
    return [
        "".join(str(v) if s else "." for v, s in zip(*row, strict=True))
        for row in zip(value, shown, strict=True)
    ]


# The truth in these examples: the tops are (0; 1, 2) and (3; 4, 5), and jet 6 is extra.
W_GRAPH = ["1000000", "0010000", "0100000", "0001000", "0000010", "0000100", "0000001"]


def test_graphs_have_self_loops_for_outsiders(tables):
    known = {
        "W": [candidate(tables, "W", 1, 2), candidate(tables, "W", 5, 4)],
        "Top": [candidate(tables, "Top", 0, 1, 2), candidate(tables, "Top", 3, 4, 5)],
    }
    w, top = graphs.adjacency(known, tables)
    assert picture(tables, w) == W_GRAPH
    assert picture(tables, top) == [
        "0110000",
        "1010000",
        "1100000",
        "0000110",
        "0001010",
        "0001100",
        "0000001",
    ]


def test_one_w_shows_its_rows_and_its_block(tables):
    visible, value = graphs.reveal({"W": [candidate(tables, "W", 1, 2)], "Top": []}, tables)
    assert picture(tables, value[0], visible[0]) == [
        ".00....",
        "0010000",
        "0100000",
        *[".00...."] * 4,
    ]
    assert picture(tables, value[1], visible[1]) == [
        ".......",
        ".01....",
        ".10....",
        *["......."] * 4,
    ]
    assert torch.all(value <= visible)


def test_both_ws_show_their_graph_and_a_block_of_four(tables):
    known = {"W": [candidate(tables, "W", 1, 2), candidate(tables, "W", 4, 5)], "Top": []}
    visible, value = graphs.reveal(known, tables)
    assert picture(tables, value[0], visible[0]) == W_GRAPH
    assert picture(tables, value[1], visible[1]) == [
        ".......",
        ".01.00.",
        ".10.00.",
        ".......",
        ".00.01.",
        ".00.10.",
        ".......",
    ]


def test_schedules():
    assert graphs.schedule(TTBAR, TINY) == STEPS
    assert (
        graphs.schedule(TTBAR, TINY.updated(schedule="stepwise"))
        == [("W", 1)] * 2 + [("Top", 1)] * 2
    )


def test_greedy_steps(tables):
    w, top = np.zeros((2, 7, 7))
    w[0, 1], w[0, 0] = 5, 4  # the strongest edge, but 2 * 5 - 4 = 6
    w[1, 2] = 4  # 8: the first W
    w[2, 3] = 3.5  # 7, but its jet 2 is then taken
    w[4, 5], w[5, 5] = 1, -1  # 3: the second W
    top[0, 1], top[0, 2], top[0, 4], top[0, 5] = 3, 3, 3, 2  # jet 0 is the best b for both: 6 and 5
    top[1, 3], top[2, 3] = 2, 2  # 4 for the first W, so that 4 + 5 beats 6 + 1
    top[4, 6], top[6, 6] = 9, 8  # 1 for the second
    top[1, 4] = 50  # jets of a W cannot be a b
    square = torch.tensor(np.stack([m + np.triu(m, 1).T for m in (w, top)]), dtype=torch.float32)
    seen = []

    def logits(known):
        seen.append([tables.members("W")[c][0].tolist() for c in known["W"]])
        return square[:, tables.row, tables.column, None]

    jets = slot_table(decode_greedily(logits, STEPS, tables), tables)[0].tolist()
    assert seen == [[], [[1, 2]], [[1, 2], [4, 5]]]
    assert sorted([jets[:3], jets[3:]]) == [[0, 4, 5], [3, 1, 2]]


def test_the_loss_counts_only_masked_entries_of_complete_events(monkeypatch):
    network = random_network(TINY.updated(paper_io=True, shortlist=0))
    monkeypatch.setattr(network, "edge_logits", lambda *_: torch.zeros(2, 49, 2))
    inputs = random_inputs(7, batch=2)
    slots = np.array([[0, 1, 2, 3, 4, 5], [0, 1, 2, -1, 4, 5]]).T
    encoding = network.encode(inputs)
    truth = Truth.of(Batch(inputs.numpy(), slots, np.zeros(2)), encoding.tables)
    rng, masked = np.random.default_rng(0), set()
    for _ in range(20):
        loss = edge_loss(network, encoding, None, truth, rng)
        assert loss[1] == 0
        masked.add(round(float(loss[0]) / math.log(2) * 7))
    assert masked == {49 + 49, 25 + 45, 0 + 33}


def test_only_assignments_that_agree_with_what_is_visible_vote():
    network = random_network()
    encoding = network.encode(random_inputs(7, batch=1))
    posterior, tables = network.posterior(encoding), encoding.tables
    votes = Votes(posterior)
    for pair in [(i, j) for i in range(7) for j in range(i)]:
        revealed = graphs.reveal({"W": [candidate(tables, "W", *pair)], "Top": []}, tables)
        odds, share = graphs.hints(votes.graphs, posterior.shortlist_scores, revealed)
        has = votes.graphs[0, :, tables.edge[pair], 0]
        wanted = float((posterior.shortlist_scores[:, 0].softmax(0) * has).sum())
        assert float(share[0, 0, 0].exp()) == pytest.approx(wanted + 1e-3, rel=1e-4)
        assert odds[0, tables.edge[pair], 0] > 0 if wanted else torch.all(odds == 0)
