import json
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from helpers import (
    BOOSTED,
    CPU,
    DATA,
    SAMPLE,
    SCRIPTS,
    TINY,
    TTBAR,
    annotate,
    annotated,
    assert_same,
    branches,
    fails,
    hep,
    needs_gpu,
    random_batch,
    random_network,
    read_jets,
    succeeds,
    write,
)

from pairton_hep import Pairton, PairtonError
from pairton_hep.inputs.selection import Selection
from pairton_hep.model.assignments import Truth
from pairton_hep.model.config import PaperConfig
from pairton_hep.model.paper.graphs import by_kind, reconstruction_steps
from pairton_hep.model.paper.loss import masking_levels
from pairton_hep.model.weights import load_model, read_tensors
from pairton_hep.options import InputOptions
from pairton_hep.topology import Topology
from pairton_hep.training import loop
from pairton_hep.training.batches import by_multiplicity, training_batches
from pairton_hep.training.invented_taggers import invented_tag_rates
from pairton_hep.training.joint_objective import JointObjective
from pairton_hep.training.muon import Muon
from pairton_hep.training.paper_objective import PaperObjective
from pairton_hep.training.plan import Plan
from pairton_hep.training.replay import Replay
from pairton_hep.training.samples import Source, prepare
from pairton_hep.training.start import copy_of, fresh_network
from pairton_hep.training.teacher import edge_probabilities

QUICK = ("--batch-size", 64, "--threads", 1, "--device", "cpu")


def efficiency(*options):
    succeeds(hep("evaluate", SAMPLE, "--json", "out.json", "--overwrite", *options))
    methods = json.loads(Path("out.json").read_text())["methods"]
    return next(iter(methods.values()))["efficiency"]["Event"]["all"]["value"]


def test_training_in_bfloat16_has_nearly_the_same_gradients():
    network, gradients = random_network().requires_grad_(True), []
    for precision in ("float32", "bfloat16"):
        network.zero_grad()
        JointObjective(network, Plan(precision=precision), CPU)(random_batch(TTBAR, 7)).backward()
        gradients.append(
            torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
        )
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


@pytest.mark.parametrize("teacher", [(), ("--teacher", "ttbar")])
def test_training_from_scratch_learns(teacher):
    output = succeeds(hep("train", SAMPLE, "--steps", 120, *teacher, *QUICK))
    assert "validation loss" in output
    assert sorted(p.name for p in Path().iterdir()) == ["model.safetensors"]
    assert efficiency("--model", "model.safetensors") > 0.4


@pytest.mark.parametrize("teacher", [None, "ttbar"])
def test_the_papers_loss_alone_learns_with_one_pass_a_step(teacher):
    network, passes = (
        fresh_network(PaperConfig(single=16, pair=16, blocks=1, heads=1), TTBAR, 0),
        [],
    )
    network.blocks[0].register_forward_hook(lambda block, *_: passes.extend([1] * block.training))
    plan = Plan(steps=300, batch_size=64, rate=0.02, teacher=teacher)
    loop.train(network, [Source(SAMPLE)], Path("m"), plan, device="cpu")
    assert len(passes) == 300
    assert efficiency("--model", "m") > 0.25
    reco = annotated(SAMPLE, "--model", "m", "--truth")
    assert ak.sum(reco.top.prob) == pytest.approx(ak.sum(reco.top.match == 1), rel=0.2)


@pytest.mark.parametrize(
    ("decoder", "objective"), [("joint", JointObjective), ("iterative", PaperObjective)]
)
def test_the_truth_share_mixes_the_teachers_loss_with_the_true_one(decoder, objective, monkeypatch):
    monkeypatch.setattr("pairton_hep.training.teacher.jittered", lambda inputs: inputs)
    network, batch = copy_of("ttbar", decoder=decoder), random_batch(TTBAR, 7, batch=10)

    def loss(**options):
        made = objective(network, Plan(**options), CPU)
        torch.manual_seed(0)
        return made(batch).item()

    true, taught = loss(), loss(teacher="ttbar")
    assert taught != pytest.approx(true, rel=1e-3)
    mixed = loss(teacher="ttbar", truth_share=0.3)
    assert mixed == pytest.approx(0.3 * true + 0.7 * taught, rel=1e-5)


def test_the_teachers_targets_agree_with_what_is_visible():
    batch, teacher = random_batch(TTBAR, 7, batch=10), load_model("ttbar").network
    tables = teacher.tables(7, CPU)
    truth, inputs = Truth.of(batch.slots, tables), torch.from_numpy(batch.inputs)
    true = by_kind(truth.candidates, TTBAR)
    for graphs in masking_levels(true, reconstruction_steps(TTBAR), tables):
        targets = edge_probabilities(teacher, inputs, truth.assignment(tables), graphs)
        torch.testing.assert_close(targets * graphs.visible, graphs.adjacency)
        torch.testing.assert_close(
            targets[0].sum(1), torch.ones(7, 10)
        )  # a partner, or a self-loop


def test_training_for_partial_events_and_then_for_large_jets():
    fails(hep("train", BOOSTED, "--fatjets", "fatjet", *QUICK), "few jets", "--from")
    succeeds(hep("train", BOOSTED, "--steps", 60, "-o", "resolved", *QUICK))
    succeeds(
        hep(
            "train",
            BOOSTED,
            "--from",
            "resolved",
            "--fatjets",
            "fatjet",
            "--steps",
            60,
            "--rate",
            0.01,
            *QUICK,
        )
    )
    before, after = (
        annotated(BOOSTED, "--model", m, "--partial", "--truth")
        for m in ("resolved", "model.safetensors")
    )
    assert_same(before, after)
    boosted = annotated(BOOSTED, "--model", "model.safetensors", "--fatjets", "fatjet", "--truth")
    assert ak.sum(boosted.top.match == 1) > 1.1 * ak.sum(before.top.match == 1)


def test_invented_tag_rates_are_probabilities_even_in_their_tails():
    rates = invented_tag_rates(3_000_000, np.random.default_rng(0))
    assert np.all((rates > 0) & (rates <= rates[2]) & (rates < 1))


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


@needs_gpu
def test_replayed_steps_on_a_gpu_give_the_usual_gradients():
    torch.manual_seed(0)
    weight = torch.randn(4, device="cuda", requires_grad=True)
    weight.grad, expected = torch.zeros_like(weight), torch.zeros_like(weight)
    replay = Replay(lambda x, *, power: ((x @ weight) ** power).sum().backward())
    for rows, power in [(3, 2), (5, 2), (3, 3)] * 4:
        x = torch.randn(rows, 4, device="cuda")
        replay(x, power=power)
        with torch.no_grad():
            expected += power * (x @ weight) ** (power - 1) @ x
            weight *= 0.9
    torch.testing.assert_close(weight.grad, expected, rtol=1e-4, atol=1e-4)


@needs_gpu
def test_training_on_a_gpu():
    succeeds(hep("train", SAMPLE, "--steps", 120, "--batch-size", 64, "--device", "cuda"))
    assert efficiency("--model", "model.safetensors") > 0.4


def test_the_loss_undoes_the_thinning(tmp_path):
    """Trained on batches that are half fully matched, a model must learn the sample's own share."""
    network = fresh_network(TINY, TTBAR.updated(min_btags=0), 0)
    samples = prepare([Source(SAMPLE)], InputOptions(), TTBAR, tmp_path, hold_out=False)
    every = [
        b for e in samples[0].as_simulated(99) for b in by_multiplicity(e, Selection(), network)
    ]
    stream = training_batches(samples, network, Plan(), 128, 0.5, np.random.default_rng(0))
    objective, drawn = JointObjective(network, Plan(), CPU), []
    optimizer = torch.optim.Adam(network.pattern_head.parameters())
    for step in range(200):
        drawn.append(next(stream)[0])
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
        optimizer.zero_grad()
        objective(drawn[-1]).backward()
        optimizer.step()
    posteriors = [network.score(torch.from_numpy(batch.inputs)).posterior for batch in every]
    stated = torch.cat([p.pattern_weights()[0] / p.total for p in posteriors]).mean().item()
    assert np.concatenate([batch.complete for batch in drawn]).mean() == pytest.approx(
        0.5, abs=0.03
    )
    assert stated == pytest.approx(np.concatenate([b.complete for b in every]).mean(), abs=0.03)


def test_held_out_events_are_not_trained_on(tmp_path):
    (sample,) = prepare([Source(SAMPLE)], InputOptions(), TTBAR, tmp_path, hold_out=True)
    trained = np.concatenate([e.jets["phi"][e.starts] for e in sample.as_simulated(99)])
    assert len(trained) + len(sample.held_out) == len(read_jets(SAMPLE))
    assert len(sample.held_out) == pytest.approx(len(trained) / 9, rel=0.05)
    assert not np.isin(sample.held_out.jets["phi"][sample.held_out.starts], trained).any()


def test_the_papers_training_reads_again_only_the_events_that_it_can_use(tmp_path):
    every, useful = (
        prepare(
            [Source(SAMPLE)], InputOptions(), TTBAR, tmp_path, hold_out=True, matched_only=only
        )[0]
        for only in (False, True)
    )
    jets = read_jets(SAMPLE)
    matched = ak.sum(ak.sum(jets.label > 0, axis=1) == 6)
    held = useful.held_out.count(useful.held_out.jets["label"] > 0) == 6
    assert every.events + len(held) == len(jets)
    assert useful.events + held.sum() == matched < len(jets) / 2
    assert sum(map(len, useful.as_simulated(99))) == useful.events
    assert len(useful.held_out) == len(every.held_out)  # the probabilities are fitted to all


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
    fails(hep("train", unmatched, "--preset", "paper", "--vary"), "no fully matched")
    fails(
        hep("train", write("empty.root", branches(jets[:0]) | {"jet_truthmatch": jets.label[:0]})),
        "no events",
    )
    fails(hep("train", SAMPLE, "--from", "ttbar", "--preset", "wide"), "--from")
    fails(hep("train", SAMPLE, "--minutes", -1), "minutes")
    fails(hep("train", SAMPLE, "-o", SAMPLE, "--overwrite"), "is an input")
    assert not list(Path().glob("model*"))


def test_muon_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in ((16, 32), (48, 16), (16, 32))]
    ours, theirs = ([matrix.clone().requires_grad_() for matrix in start] for _ in range(2))
    reference = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon(ours, lr=0.1)
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        optimizer.step()
        reference.step()
    for first, mine, other in zip(start, ours, theirs, strict=True):  # torch's is in bfloat16
        assert (mine - other).norm() < 0.03 * (other - first).norm()


def test_a_run_resumes_only_on_the_same_data_from_the_same_weights(jets):
    class Killed(Exception):
        pass

    def train(folder, start="ttbar", report=lambda progress, score: None):
        plan = Plan(steps=8, batch_size=16)
        return loop.train(
            copy_of(start), [Source(f"{folder}/mc.root")], Path("m"), plan, report=report
        )

    def kill(progress, score):
        if progress.step == 4:
            raise Killed

    for folder, rows in (("a", slice(300)), ("b", slice(300, 600)), ("moved", slice(300))):
        Path(folder).mkdir()
        write(f"{folder}/mc.root", branches(jets[rows], label="truthmatch"))
    with pytest.raises(Killed):
        train("a", report=kill)
    with pytest.raises(PairtonError, match="differs in its training events"):
        train("b")
    with pytest.raises(PairtonError, match="differs in its starting weights"):
        train("a", DATA / "format2-joint.safetensors")
    with pytest.raises(PairtonError, match=r"m exists.*safe in m\.checkpoint"):
        train("moved", report=lambda progress, score: Path("m").write_text("precious"))
    assert Path("m").read_text() == "precious"
    Path("m").unlink()
    assert train("moved").step == load_model("m").training["step"] == 8


def test_a_new_topology_starts_from_the_layers_that_it_shares():
    ttbar, ljets = load_model("ttbar").network, copy_of("ttbar", Topology.load("ttbar-ljets"))
    assert torch.equal(
        ljets.candidate_heads.Top.hidden.weight, ttbar.candidate_heads.Top.hidden.weight
    )
    assert torch.equal(ljets.embed_single[0].weight[:, :8], ttbar.embed_single[0].weight)
    assert not ljets.embed_single[0].weight[:, 8:].any()
    paper, tth = (
        load_model("ttbar", "iterative").network,
        copy_of("ttbar", Topology.load("tth"), "iterative"),
    )
    assert torch.equal(tth.edge_head.out.weight[[0, 2]], paper.edge_head.out.weight)
