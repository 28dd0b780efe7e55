import json
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from helpers import (
    SAMPLE,
    SCRIPTS,
    TINY,
    TTBAR,
    annotate,
    branches,
    fails,
    hep,
    random_inputs,
    random_network,
    read_jets,
    succeeds,
    write,
)

from pairton_hep import Pairton, PairtonError
from pairton_hep.io.weights import load_model, read_tensors
from pairton_hep.layout import Columns
from pairton_hep.selection import Selection
from pairton_hep.topology import Topology
from pairton_hep.training import loop
from pairton_hep.training.batches import Batch, group, training_batches
from pairton_hep.training.losses import training_loss
from pairton_hep.training.muon import orthogonalise
from pairton_hep.training.plan import Plan
from pairton_hep.training.samples import Source, prepare
from pairton_hep.training.start import copy_of, fresh_network

QUICK = ("--batch-size", 64, "--threads", 1, "--device", "cpu")


def efficiency(*options):
    succeeds(hep("evaluate", SAMPLE, "--json", "out.json", "--overwrite", *options))
    methods = json.loads(Path("out.json").read_text())["methods"]
    return next(iter(methods.values()))["efficiency"]["Event"]["all"]["value"]


def test_training_in_bfloat16_has_nearly_the_same_gradients():
    network = random_network().requires_grad_(True)
    batch = Batch(random_inputs(7).numpy(), np.tile(np.arange(6), (3, 1)).T, np.zeros(3, "f4"))
    gradients = []
    for precision in ("float32", "bfloat16"):
        network.zero_grad()
        rng = np.random.default_rng(3)
        training_loss(network, batch, torch.device("cpu"), precision, rng).backward()
        found = [p.grad.flatten() for p in network.parameters() if p.grad is not None]
        gradients.append(torch.cat(found))
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


def test_training_from_scratch_learns():
    output = succeeds(hep("train", SAMPLE, "--steps", 120, *QUICK))
    assert "validation loss" in output
    assert sorted(p.name for p in Path().iterdir()) == ["model.safetensors"]
    assert efficiency("--model", "model.safetensors") > 0.4
    assert efficiency("--model", "model.safetensors", "--decoder", "iterative") > 0.35


def test_the_seed_decides_the_weights():
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        succeeds(hep("train", SAMPLE, "-o", name, "--steps", 3, "--seed", seed, "--vary", *QUICK))
    a, b, c = (
        torch.cat([t.flatten() for t in read_tensors(Path(name))[0].values()]) for name in "abc"
    )
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_fine_tuning_never_returns_worse_weights_than_it_was_given():
    succeeds(
        hep("train", SAMPLE, "--from", "ttbar", "--steps", 3, "--rate", 1, "--pt-min", 30, *QUICK)
    )
    tuned, shipped = load_model("model.safetensors"), load_model("ttbar")
    torch.testing.assert_close(tuned.network.state_dict(), shipped.network.state_dict())
    assert Pairton.load("model.safetensors").selection.pt_min == 30


def test_the_paper_preset_trains_within_a_time_budget(jets):
    path = write("in.root", branches(jets[:200]) | {"jet_truthmatch": jets.label[:200]})
    succeeds(
        hep(
            "train",
            path,
            "--preset",
            "paper",
            "--optimizer",
            "adamw",
            "--minutes",
            0.01,
            "--batch-size",
            4,
        )
    )
    model = load_model("model.safetensors")
    assert model.network.config.single == 128
    assert 0.6 <= model.training["seconds"] < 10


def test_resuming_after_a_kill():
    arguments = ["train", SAMPLE, "--steps", 48, *QUICK]
    with subprocess.Popen(
        [SCRIPTS / "pairton-hep", *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout:
            if line.split()[1] == "18":
                break
        process.kill()
    step = read_tensors(Path("model.safetensors.checkpoint"))[1]["progress"]["step"]
    assert 12 <= step < 48
    fails(hep(*arguments, "--seed", 5), "from another run")
    fails(
        annotate(SAMPLE, "-o", "out.root", "--model", "model.safetensors.checkpoint"),
        "is a checkpoint",
    )
    lines = succeeds(hep(*arguments)).splitlines()
    assert "Resuming" in lines[0]
    assert int(lines[1].split()[1]) == step + 6
    assert load_model("model.safetensors").training["step"] == 48


def test_two_processes_under_torchrun():
    port = [
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    command = [
        SCRIPTS / "torchrun",
        *port,
        "--no-python",
        SCRIPTS / "pairton-hep",
        "train",
        SAMPLE,
        "--steps",
        4,
        "--batch-size",
        8,
    ]
    result = subprocess.run([*map(str, command), "--device", "cpu"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1
    assert load_model("model.safetensors").training["events"] > 4 * 8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_training_on_a_gpu():
    succeeds(hep("train", SAMPLE, "--steps", 120, "--batch-size", 64, "--device", "cuda"))
    assert efficiency("--model", "model.safetensors") > 0.4


def test_thinning_is_undone_by_the_boost(tmp_path):
    network = fresh_network(TINY, TTBAR.updated(min_btags=0), 0)
    samples = prepare([Source(SAMPLE)], None, Columns(), TTBAR, tmp_path, hold_out=False)
    every = np.concatenate(
        [
            b.complete
            for e in samples[0].as_simulated(99)
            for b in group(e, Selection(), network).values()
        ]
    )
    stream = training_batches(samples, network, Selection(), 64, False, np.random.default_rng(0))
    drawn = [next(stream)[0] for _ in range(150)]
    complete, boost = (
        np.concatenate([getattr(b, name) for b in drawn]) for name in ("complete", "boost")
    )
    assert complete.mean() == pytest.approx(0.6, abs=0.03)
    assert np.average(complete, weights=np.where(complete, 1, np.exp(boost))) == pytest.approx(
        every.mean(), abs=0.02
    )


def test_held_out_events_are_not_trained_on(tmp_path):
    (sample,) = prepare([Source(SAMPLE)], None, Columns(), TTBAR, tmp_path, hold_out=True)
    trained = np.concatenate([e.jets["phi"][e.starts] for e in sample.as_simulated(99)])
    assert len(trained) + len(sample.held_out) == len(read_jets(SAMPLE))
    assert len(sample.held_out) == pytest.approx(len(trained) / 9, rel=0.05)
    assert not np.isin(sample.held_out.jets["phi"][sample.held_out.starts], trained).any()


def test_a_models_own_inputs():
    """A per-jet column that gives the answer away must be learnt, asked for and used."""
    jets = read_jets(SAMPLE)
    columns = branches(jets) | {"jet_truthmatch": jets.label}
    own = {
        "jet_hint": 100.0
        + 10 * ((jets.label + 2) // 3 * 1.5 % 4 - 1.5)
        + 5 * (jets.label % 3 == 1),
        "pileup": np.arange(len(jets)) % 50,
    }
    topology = TTBAR.updated(jet_inputs=["hint"], event_inputs=["pileup"])
    plan = Plan(steps=250, batch_size=64, rate=0.02)
    loop.train(
        fresh_network(TINY.updated(single=16, pair=16, candidate=16), topology, 0),
        [Source(write("in.root", columns | own))],
        Path("m"),
        plan,
        device="cpu",
    )

    pairton = Pairton.load("m")
    reco = pairton(ak.with_field(jets, own["jet_hint"], "hint"), inputs={"pileup": own["pileup"]})
    complete = ak.sum((jets.label > 0) & (jets.pt > 25) & (abs(jets.eta) < 2.5), axis=1) == 6
    assert ak.mean((jets.label[reco.top.bJetIdx] % 3 == 1)[complete]) > 0.95
    with pytest.raises(PairtonError, match="needs the input pileup for each event"):
        pairton(ak.with_field(jets, own["jet_hint"], "hint"))
    fails(
        annotate(write("bare.root", columns), "--model", "m"), "needs the input hint for each jet"
    )


def test_what_cannot_be_trained(jets):
    unmatched = write("none.root", branches(jets) | {"jet_truthmatch": 0 * jets.label})
    fails(hep("train", unmatched), "no fully matched")
    fails(hep("train", unmatched, unmatched), "no fully matched")
    fails(
        hep("train", write("empty.root", branches(jets[:0]) | {"jet_truthmatch": jets.label[:0]})),
        "no events",
    )
    fails(hep("train", SAMPLE, "--from", "ttbar", "--preset", "paper"), "--from")
    fails(hep("train", SAMPLE, "--minutes", -1), "minutes")
    fails(hep("train", SAMPLE, "-o", SAMPLE, "--overwrite"), "is an input")
    assert not list(Path().glob("model*"))


def test_orthogonalise():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(100 * torch.randn(3, 16, 32)))
    assert values.min() > 0.6
    assert values.max() < 1.3


def test_a_new_topology_starts_from_the_layers_that_it_shares():
    ttbar, ljets = load_model("ttbar").network, copy_of("ttbar", Topology.load("ttbar-ljets"))
    assert torch.equal(
        ljets.candidate_heads.Top.hidden.weight, ttbar.candidate_heads.Top.hidden.weight
    )
    assert torch.equal(ljets.embed_single[0].weight[:, :8], ttbar.embed_single[0].weight)
    assert not ljets.embed_single[0].weight[:, 8:].any()
    assert copy_of("ttbar", Topology.load("tth")).config.max_jets == 14
