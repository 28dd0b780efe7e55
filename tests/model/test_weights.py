import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import (
    DATA,
    SAMPLE,
    SMALL_PAPER,
    TINY,
    annotate,
    annotated,
    fails,
    random_inputs,
    random_network,
)

from pairton_hep.inputs.selection import Selection
from pairton_hep.model import weights


@pytest.fixture
def saved():
    weights.save_model(Path("m.safetensors"), random_network(), Selection(pt_min=30), {"seed": 1})
    return Path("m.safetensors")


def test_a_round_trip(saved):
    model, inputs = weights.load_model(saved), random_inputs(7)
    assert (model.selection.pt_min, model.training) == (30, {"seed": 1})
    torch.testing.assert_close(vars(model.network(inputs)), vars(random_network()(inputs)))
    weights.save_model(saved, random_network(seed=1), Selection(), {}, overwrite=True)
    assert weights.load_model(saved).checksum != model.checksum


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("format1", "joint"),
        ("format1-preset-paper", "joint"),
        ("format2-joint", "joint"),
        ("format2-paper", "iterative"),
    ],
)
def test_weights_of_every_format_still_give_the_same_answers(name, key):
    stored = json.loads((DATA / f"{name}.json").read_text())
    jets = torch.tensor(stored["inputs"])
    inputs = torch.cat([jets, random_inputs(*jets.shape[1:])[5:]])
    answer = weights.load_model(DATA / f"{name}.safetensors").network(inputs)
    assert answer.jets.tolist() == stored[key]["jets"]
    wanted = torch.tensor(stored[key]["probabilities"])
    torch.testing.assert_close(answer.probabilities, wanted, rtol=1e-3, atol=1e-6)


def test_a_file_holds_one_method(saved):
    fails(
        annotate(SAMPLE, "--model", saved, "--decoder", "iterative"),
        "joint model",
        "--preset paper",
    )
    weights.save_model(Path("paper"), random_network(SMALL_PAPER), Selection(), {})
    fails(annotate(SAMPLE, "--model", "paper", "--decoder", "joint"), "paper's model", "--decoder")
    assert len(annotated(DATA / "format2.root", "--model", "paper"))
    fails(annotate(SAMPLE, "--model", saved, "--partial"), "--partial", "not trained on")
    fails(
        annotate(SAMPLE, "--model", "ttbar-anymass", "--decoder", "iterative"),
        "no iterative decoder",
    )


def test_tensors_of_the_wrong_shape(saved):
    tensors, description, _ = weights.read_tensors(saved)
    description["config"] = TINY.updated(single=16).model_dump()
    weights.write_tensors(saved, tensors, description, overwrite=True)
    fails(annotate(SAMPLE, "--model", saved), str(saved), "shapes")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-10], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"172.5", b"175.5"), "checksum"),
        (lambda data: b"", "damaged"),
        (lambda data: b"\x80\x04a pickle", "not a weight file"),
        (lambda data: data.replace(b'format_version\\": 2', b'format_version\\": 9'), "upgrade"),
        (lambda data: safetensors.torch.save({"x": torch.ones(1)}), "another program"),
    ],
)
def test_damaged_and_foreign_files_are_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    fails(annotate(SAMPLE, "-o", "out.root", "--model", saved), str(saved), message)
