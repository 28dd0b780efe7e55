import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import DATA, SAMPLE, annotate, fails, random_inputs, random_network

from pairton_hep.io import weights
from pairton_hep.selection import Selection


@pytest.fixture
def saved():
    weights.save_model(Path("m.safetensors"), random_network(), Selection(pt_min=30), {"seed": 1})
    return Path("m.safetensors")


def test_a_round_trip(saved):
    model, inputs = weights.load_model(saved), random_inputs(7)
    assert (model.selection.pt_min, model.training) == (30, {"seed": 1})
    torch.testing.assert_close(model.network(inputs), random_network()(inputs))
    weights.save_model(saved, random_network(seed=1), Selection(), {})
    assert weights.load_model(saved).checksum != model.checksum


@pytest.mark.parametrize("decoder", ["joint", "iterative"])
def test_weights_of_format_1_still_give_the_same_answers(decoder):
    stored = json.loads((DATA / "format1.json").read_text())
    jets, probabilities = weights.load_model(DATA / "format1.safetensors").network(
        torch.tensor(stored["inputs"]), decoder
    )
    assert jets.tolist() == stored[decoder]["jets"]
    torch.testing.assert_close(
        probabilities, torch.tensor(stored[decoder]["probabilities"]), rtol=1e-3, atol=1e-6
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-10], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"172.5", b"175.5"), "checksum"),
        (lambda data: b"", "damaged"),
        (lambda data: b"\x80\x04a pickle", "not a weight file"),
        (lambda data: data.replace(b'format_version\\": 1', b'format_version\\": 9'), "upgrade"),
        (lambda data: safetensors.torch.save({"x": torch.ones(1)}), "another program"),
    ],
)
def test_damaged_and_foreign_files_are_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    fails(annotate(SAMPLE, "-o", "out.root", "--model", saved), str(saved), message)
