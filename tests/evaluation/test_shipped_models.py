"""Each shipped model's efficiency and calibration, pinned on events that none was trained on."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import BOOSTED, DATA, SAMPLE

from pairton_hep import Pairton
from pairton_hep.evaluation import metrics, outcomes
from pairton_hep.inputs.selection import Selection
from pairton_hep.model.weights import save_model, shipped_models

# Of the fully matched events, how many are right; and the Brier score of the tops' probabilities.
PINNED = {
    ("ttbar", "joint"): (314, 0.1278),
    ("ttbar", "iterative"): (314, 0.1342),
    ("ttbar-anymass", "joint"): (271, 0.1303),
    ("ttbar-ljets", "joint"): (122, 0.1495),
    ("ttbar-ljets", "iterative"): (121, 0.1536),
    ("tth", "joint"): (25, 0.1273),
    ("tth", "iterative"): (23, 0.1333),
}


def measured(pairton, path=None):
    path = path or DATA / f"{pairton.topology.name.removesuffix('-anymass')}.root"
    kinds = next(iter(outcomes.evaluate(pairton, [path]).methods.values()))
    tops = kinds["Top"]
    error = (tops.prob - tops.right)[tops.given]
    return int(kinds["Event"].right.sum()), float(np.mean(error**2)), float(error.mean())


def is_as_pinned(figures, pinned):
    """Another processor may round a few close calls the other way."""
    return figures[0] >= pinned[0] - 2 and figures[1] <= 1.005 * pinned[1]


def test_every_shipped_model_is_pinned():
    assert {model for model, _ in PINNED} == set(shipped_models())


@pytest.mark.parametrize(("model", "decoder"), PINNED)
def test_efficiency_and_calibration(model, decoder):
    figures = measured(Pairton.load(model, decoder=decoder))
    assert is_as_pinned(figures, PINNED[model, decoder]), figures
    assert abs(figures[2]) < 0.05


def changed(model, change):
    network = deepcopy(model.network)
    torch.manual_seed(0)
    change(network)
    save_model(path := Path.cwd() / "changed.safetensors", network, Selection(), {})
    return Pairton.load(path)


def test_a_little_noise_in_the_weights_is_caught(pairton):
    def add_noise(network):
        for parameter in network.parameters():
            parameter.add_(0.05 * parameter.abs().mean() * torch.randn_like(parameter))

    assert not is_as_pinned(measured(changed(pairton.model, add_noise)), PINNED["ttbar", "joint"])


def test_the_papers_method_lives_on_its_edge_logits():
    def scramble(network):
        weight = network.edge_head.out.weight
        weight.copy_(weight[:, torch.randperm(weight.shape[1])])

    scrambled = changed(Pairton.load(decoder="iterative").model, scramble)
    assert measured(scrambled, SAMPLE)[0] < 0.2 * PINNED["ttbar", "iterative"][0]


def test_few_jets_and_boosted_tops():
    found = outcomes.evaluate(Pairton.load(fatjets="fatjet"), [BOOSTED], min_btags=0)
    ours = metrics.summary(found)["methods"]["joint"]
    assert ours["efficiency"]["Top"]["4-5"]["value"] > 0.65
    assert ours["efficiency_by_pt"]["Top"]["500+"]["value"] > 0.62
    for kind in (0, 1, 2):
        tops = found.methods["joint"]["Top"].of_kind(kind)
        assert abs(np.mean((tops.prob - tops.right)[tops.given])) < 0.1
