"""The paper's method, on examples small enough to work by hand."""

import math
from itertools import permutations

import numpy as np
import pytest
import torch
import vector
from helpers import CPU, SMALL_PAPER, TTBAR, random_inputs, random_network

from pairton_hep.model.assignments import slot_table
from pairton_hep.model.combinations import Tables
from pairton_hep.model.config import PRESETS
from pairton_hep.model.kinematics import Kinematics
from pairton_hep.model.paper import features, graphs, loss
from pairton_hep.model.paper.decoder import decode_greedily
from pairton_hep.model.weights import load_model, shipped_models
from pairton_hep.topology import Topology

STEPS = [("W",), ("W",), ("Top", "Top")]
TABLES = Tables(TTBAR, 7, "ordered", CPU)


def candidate(kind, *jets):
    return torch.from_numpy(TABLES.find(kind, np.array([jets])))


def picture(adjacency, visible=None):
    shown = np.ones((7, 7)) if visible is None else visible[..., 0]
    rows = zip(adjacency[..., 0].int().tolist(), shown, strict=True)
    return " ".join(
        "".join(str(v) if s else "." for v, s in zip(*row, strict=True)) for row in rows
    )


# The tops are (0; 1, 2) and (3; 4, 5), and jet 6 is extra.
TRUTH = {
    "W": [candidate("W", 1, 2), candidate("W", 5, 4)],
    "Top": [candidate("Top", 0, 1, 2), candidate("Top", 3, 4, 5)],
}
W_GRAPH = "1000000 0010000 0100000 0001000 0000010 0000100 0000001"


def test_graphs_have_self_loops_for_outsiders():
    w, top = graphs.adjacency(TRUTH, TABLES)
    assert picture(w) == W_GRAPH
    assert picture(top) == "0110000 1010000 1100000 0000110 0001010 0001100 0000001"


def test_the_three_masking_levels():
    nothing, one, both = loss.masking_levels(TRUTH, STEPS, TABLES)
    assert not nothing.visible.any()
    assert picture(one.adjacency[0], one.visible[0]) == ".00.... 0010000 0100000" + " .00...." * 4
    assert picture(one.adjacency[1], one.visible[1]) == "....... .01.... .10...." + " ......." * 4
    assert picture(both.adjacency[0], both.visible[0]) == W_GRAPH
    block = "....... .01.00. .10.00. ....... .00.01. .00.10. ......."
    assert picture(both.adjacency[1], both.visible[1]) == block
    assert all(torch.all(level.adjacency <= level.visible) for level in (one, both))


def test_the_loss_counts_masked_entries_alone():
    levels, truth = loss.masking_levels(TRUTH, STEPS, TABLES), graphs.adjacency(TRUTH, TABLES)
    found = [loss.masked_cross_entropy(0 * truth, truth, level.visible) for level in levels]
    assert [round(float(x) / math.log(2) * 7) for x in found] == [49 + 49, 25 + 45, 0 + 33]
    assert loss.masked_cross_entropy(40 * truth - 20, truth, levels[0].visible) < 1e-6


def test_each_event_gets_one_level_at_random():
    many = {kind: [c.expand(900) for c in found] for kind, found in TRUTH.items()}
    torch.manual_seed(0)
    visible = loss.at_random_level(loss.masking_levels(many, STEPS, TABLES)).visible.sum((0, 1, 2))
    levels, counts = visible.unique(return_counts=True)
    assert levels.tolist() == [0, 24 + 4, 49 + 16]
    assert counts.tolist() == pytest.approx([300] * 3, abs=50)


@pytest.mark.parametrize(
    ("name", "stepwise", "steps"),
    [
        ("ttbar", False, STEPS),
        ("ttbar", True, [("W",), ("W",), ("Top",), ("Top",)]),
        ("ttbar-ljets", False, [("W",), ("Top", "LepTop")]),
        ("tth", False, [("W",), ("W",), ("Higgs",), ("Top", "Top")]),
    ],
)
def test_the_steps(name, stepwise, steps):
    assert graphs.reconstruction_steps(Topology.load(name), stepwise=stepwise) == steps


@pytest.mark.parametrize("seed", range(10))
def test_the_decoder_follows_the_papers_algorithms(seed):
    torch.manual_seed(seed)
    passes = torch.randn(3, 2, 7, 7)
    passes, seen = passes + passes.mT, []

    def predict(known):
        seen.append([TABLES.members("W")[c][0].tolist() for c in known["W"]])
        return passes[len(seen) - 1, ..., None]

    jets = slot_table(decode_greedily(predict, STEPS, TABLES)[0], TABLES)[0].tolist()

    free, ws = set(range(7)), []
    for w in passes[:2, 0]:
        pairs = [(i, j) for i in free for j in free if i < j]
        ws.append(max(pairs, key=lambda p, w=w: 2 * w[p] - w[p[0], p[0]] - w[p[1], p[1]]))
        free -= set(ws[-1])
    top = passes[2, 1]
    bs = max(
        permutations(free, 2),
        key=lambda bs: sum(
            top[b, i] + top[b, j] - top[b, b] for b, (i, j) in zip(bs, ws, strict=True)
        ),
    )
    assert seen == [[], [list(ws[0])], [list(w) for w in ws]]
    assert sorted([jets[:3], jets[3:]]) == sorted([b, *w] for b, w in zip(bs, ws, strict=True))


@pytest.mark.parametrize("name", [n for n in shipped_models() if n != "ttbar-anymass"])
def test_the_shipped_networks_have_the_papers_size(name):
    network = load_model(name, "iterative").network
    assert network.config.updated(max_jets=16) == PRESETS["paper"]
    assert 1.2e6 < sum(p.numel() for p in network.parameters()) < 1.3e6


def test_the_papers_features_equal_vectors_own():
    inputs = random_inputs(7)
    event = Kinematics.of(inputs[:5], TABLES)
    jets = vector.array(
        dict(zip(("pt", "eta", "phi", "mass"), inputs.double().numpy(), strict=False))
    )
    a, b = jets[TABLES.row.numpy()], jets[TABLES.column.numpy()]
    pair = [abs(a.deltaeta(b)), a.deltaphi(b), a.deltaR(b), np.log((a + b).mass) - 4.5]
    logs = [np.log(jets.E) - 4.5, np.log(jets.pt) - 4.5]
    single = [*logs, jets.eta, np.cos(jets.phi), np.sin(jets.phi), inputs[4]]
    np.testing.assert_allclose(features.pair_features(event), pair, atol=2e-3)
    np.testing.assert_allclose(features.jet_features(event), np.stack(single), atol=1e-5)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    ("name", "formula"), [("outgoing", "ikbc,jkbc"), ("incoming", "kjbc,kibc")]
)
def test_triangle_multiplication_follows_its_formula(name, formula, gradients):
    layer, pair = (
        getattr(random_network(SMALL_PAPER).blocks[0].pairs, name),
        torch.randn(6, 6, 2, 8),
    )
    z = torch.nn.functional.rms_norm(pair, (8,), layer.norm.weight)
    a, b = torch.nn.functional.glu(layer.project(z)).chunk(2, -1)
    product = torch.einsum(f"{formula}->ijbc", a, b)
    wanted = plainly(layer.gate, z).sigmoid() * layer.out(layer.out_norm(product))
    with torch.set_grad_enabled(gradients):
        torch.testing.assert_close(layer(pair), wanted)


def plainly(layer, x):
    return torch.nn.functional.linear(x, layer.weight, layer.bias)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    ("name", "other", "bias"), [("starting", "ik", "jk"), ("ending", "kj", "ki")]
)
def test_triangle_attention_follows_its_formula(name, other, bias, gradients):
    layer, pair = (
        getattr(random_network(SMALL_PAPER).blocks[0].pairs, name),
        torch.randn(6, 6, 2, 8),
    )
    z = layer.norm(pair)
    q, k, v = plainly(layer.project, z).view(6, 6, 2, 3, 4, 2).unbind(3)
    logits = torch.einsum(f"ijbhc,{other}bhc->ijkbh", q, k) / 2**0.5
    logits += torch.einsum(f"{bias}bh,ijk->ijkbh", plainly(layer.bias, z), torch.ones(6, 6, 6))
    attended = torch.einsum(f"ijkbh,{other}bhc->ijbhc", logits.softmax(2), v).flatten(3)
    wanted = plainly(layer.out, plainly(layer.gate, z).sigmoid() * attended)
    with torch.set_grad_enabled(gradients):
        torch.testing.assert_close(layer(pair), wanted)


@pytest.mark.parametrize("architecture", ["pairformer", "attention_bias", "transformer"])
def test_the_logits_follow_the_jets_when_they_are_reordered(architecture):
    network, inputs = (
        random_network(SMALL_PAPER.updated(architecture=architecture)),
        random_inputs(7),
    )
    order, masked = torch.tensor([3, 0, 6, 1, 5, 2, 4]), graphs.reveal({}, TABLES, 3)
    first, second = (
        network.edge_logits(network.embed(x), masked) for x in (inputs, inputs[:, order])
    )
    torch.testing.assert_close(first[:, order][:, :, order], second, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(first, first.transpose(1, 2))


def test_the_calibration_has_no_say_in_the_choice():
    network, inputs = random_network(SMALL_PAPER), random_inputs(8, batch=20)
    before = network(inputs)
    for parameter in network.calibration.parameters():
        parameter.normal_()
    after = network(inputs)
    assert torch.equal(before.jets, after.jets)
    assert not torch.allclose(before.probabilities, after.probabilities)
