import json
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import DATA, SAMPLE, TTBAR, annotate, fails, hep, succeeds

from pairton_hep import read_candidates
from pairton_hep.events import Events
from pairton_hep.io.labelled import open_labelled
from pairton_hep.layout import Columns
from pairton_hep.simulation import fit, full, run
from pairton_hep.simulation.response import Response, seen, smear
from pairton_hep.simulation.setup import Setup
from pairton_hep.simulation.tagging import TagRates
from pairton_hep.topology import Topology


def read(path, topology=TTBAR):
    with open_labelled(path, None, Columns(), topology) as file:
        return seen(
            Events.concatenate(list(file.labelled_chunks(10_000))), Response.of(file.description), 0
        )


def simulate(delphes, *options):
    return hep("simulate", "-o", "x.root", "--delphes", delphes.prefix, *options)


def median(events, name, topology=TTBAR):
    return np.median(fit.observables(events, topology)[name][0])


def test_without_delphes_it_says_how_to_get_it(tmp_path):
    fails(hep("simulate", "-o", "x.root", "--delphes", tmp_path), "conda-forge delphes")


def test_full_simulation(delphes):
    succeeds(simulate(delphes, "-n", 300, "--seed", 1))
    names = {
        "njet",
        *(f"jet_{n}" for n in ("pt", "eta", "phi", "m", "bTag", "flavor", "truthmatch")),
    }
    assert set(uproot.open("x.root")["Delphes"].keys()) == names
    events = read("x.root")
    assert events.count(events.jets["pt"] > 25).min() == 6
    assert np.mean(events.jets["flavor"][np.isin(events.jets["label"], (1, 4))] == 5) > 0.85
    assert median(events, "Top mass") == pytest.approx(161, abs=10)


@pytest.mark.parametrize("model", ["ttbar", "ttbar-ljets"])
def test_the_slim_record_gives_the_labels_of_the_whole(delphes, tmp_path, monkeypatch, model):
    """Also trains straight from a Delphes file with all its particles."""
    topology = Topology.load(model)
    setup = Setup.of(delphes, topology, str(delphes.prefix / "cards/delphes_card_CMS.tcl"))
    paths = []
    for name in ("slim", "whole"):
        (tmp_path / name).mkdir()
        paths.append(full.run_delphes(setup, 100, 12_345, tmp_path / name, truth=name == "slim"))
        monkeypatch.setattr(full, "_KEPT_BRANCHES", (*full._KEPT_BRANCHES, "Particle"))
    slim, whole = full.read_labelled(paths[0], topology), read(paths[1], topology)
    assert np.count_nonzero(whole.jets["label"]) > 50 * len(topology.slots)
    assert slim.jagged("label").tolist() == whole.jagged("label").tolist()
    options = ("--topology", model, "--steps", 2, "--validation", DATA / f"{model}.root")
    succeeds(hep("train", paths[1], *options))


def test_delphes_own_format(delphes):
    succeeds(simulate(delphes, "-n", 30, "--delphes-format", "--topology", "ttbar-ljets"))
    succeeds(annotate("x.root", "--model", "ttbar-ljets"))
    assert len(read_candidates("x.root")) == 30
    assert ak.sum(ak.num(uproot.open("x.root")["Delphes/Muon.PT"].array())) > 0


@pytest.mark.parametrize("name", ["ttbar", "ttbar-ljets"])
def test_the_fast_mode_looks_like_the_full(delphes, name):
    succeeds(simulate(delphes, "-n", 2500, "--fast", "--seed", 1, "--topology", name))
    topology = Topology.load(name)
    events = read("x.root", topology)
    assert median(events, "W mass", topology) == pytest.approx(77.5, abs=2.5)
    assert median(events, "Top mass", topology) == pytest.approx(161, abs=5)
    succeeds(hep("evaluate", "x.root", "--model", name, "--json", "x.json"))
    assert (
        json.loads(Path("x.json").read_text())["methods"]["joint"]["efficiency"]["Event"]["all"][
            "value"
        ]
        > 0.5
    )
    succeeds(hep("train", "x.root", "--topology", name, "--steps", 2))
    fails(annotate("x.root", "--model", name), "parton jets")


def test_the_fit_recovers_a_known_response(delphes):
    partons = Events.concatenate(
        list(run.shower(Setup.of(delphes, TTBAR, "paper"), run.Jobs(12_500, 1)))
    )
    true = Response.shipped("paper")
    true = true.model_copy(update={"smearing": true.smearing.updated(scale=1.08)})
    reference = true.apply(partons, np.random.default_rng(1))
    fitted = fit.fit_response(partons, reference, TTBAR)
    redrawn = smear(partons, fitted.smearing, np.random.default_rng(2))
    assert median(redrawn, "W mass") == pytest.approx(median(reference, "W mass"), rel=0.015)
    assert median(redrawn, "W mass") > 84


@pytest.mark.parametrize("mode", [(), ("--fast",)])
def test_a_setting_that_pythia_refuses(delphes, mode):
    fails(simulate(delphes, "-n", 5, "--pythia", "Top:typo = on", *mode), "Top:typo")
    assert not list(Path().iterdir())


def test_tag_rates_are_measured_by_flavour():
    events = read(SAMPLE)
    chance, b = TagRates.measure(events).of(events), events.jets["flavor"] == 5
    pt = events.jets["pt"][b]
    card = 0.80 * np.tanh(0.003 * pt) * 30 / (1 + 0.086 * pt)
    assert np.abs(chance[b] - card).mean() < 0.03
    assert chance[events.jets["flavor"] < 4].mean() < 0.01
