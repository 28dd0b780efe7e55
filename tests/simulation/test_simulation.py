import gzip
import json
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import awkward as ak
import helpers
import numpy as np
import pytest
import uproot
from helpers import DATA, SAMPLE, SCRIPTS, TTBAR, annotate, annotated, fails, flat, hep, succeeds

from pairton_hep import PairtonProcessor, read_candidates
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.labelled import open_labelled
from pairton_hep.options import InputOptions
from pairton_hep.simulation import cards, fit, full, run
from pairton_hep.simulation.response import Response, seen, smear
from pairton_hep.simulation.setup import Job, Setup
from pairton_hep.simulation.tagging import TagRates
from pairton_hep.topology import Topology


def read(path, topology=TTBAR):
    with open_labelled(path, InputOptions(), topology) as file:
        return seen(
            Events.concatenate(list(file.labelled_chunks(10_000))), Response.of(file.description), 0
        )


def simulate(delphes, *options):
    return hep("simulate", "-o", "x.root", "--delphes", delphes.prefix, *options)


def description():
    return json.loads(uproot.open("x.root")["PairtonSample"])


def process(**options):
    return helpers.run(
        {"x": {"files": {"x.root": "Delphes"}}}, PairtonProcessor(**options), chunksize=400
    )["x"]


def median(events, name, topology=TTBAR):
    return np.median(fit.observables(events, topology)[name][0])


def test_without_delphes_it_says_how_to_get_it(tmp_path):
    fails(hep("simulate", "-o", "x.root", "--delphes", tmp_path), "conda-forge delphes")


def test_full_simulation(delphes):
    succeeds(simulate(delphes, "-n", 300, "--seed", 1))
    names = {
        "njet",
        "weight",
        *(
            f"jet_{n}"
            for n in (
                "pt",
                "eta",
                "phi",
                "m",
                "bTag",
                "flavor",
                "truthmatch",
                "nCharged",
                "nNeutrals",
            )
        ),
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
    jobs = []
    for name in ("slim", "whole"):
        (tmp_path / name).mkdir()
        jobs.append(
            Job(
                100,
                12_345,
                (*setup.settings, "Random:setSeed = on", "Random:seed = 5"),
                tmp_path / name,
            )
        )
    slim = full.generate(setup, jobs[0]).events
    monkeypatch.setattr(cards, "KEPT_BRANCHES", (*cards.KEPT_BRANCHES, "Particle"))
    path, _ = full.run_delphes(setup, jobs[1], truth=False)
    whole = read(path, topology)
    assert np.count_nonzero(whole.jets["label"]) > 50 * len(topology.slots)
    assert slim.jagged("label").tolist() == whole.jagged("label").tolist()
    options = ("--topology", model, "--steps", 2, "--validation", DATA / f"{model}.root")
    succeeds(hep("train", path, *options))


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
    fails(annotate("x.root", "--model", name), "parton jets", "--smeared")
    with pytest.raises(Exception, match="Failed processing") as error:
        process(model=name)
    assert "parton jets" in str(error.value.__cause__)


def test_the_fit_recovers_a_known_response(delphes):
    partons = Events.concatenate(
        [part.events for part in run.shower(Setup.of(delphes, TTBAR, "paper"), run.Jobs(12_500, 1))]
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


@pytest.mark.parametrize("mode", [(), ("--fast", "--smeared")])
def test_a_weighted_sample_can_be_normalised(delphes, mode):
    settings = [
        "HardQCD:all = on",
        "PhaseSpace:pTHatMin = 150",
        "PhaseSpace:bias2Selection = on",
        "PhaseSpace:bias2SelectionRef = 150",
    ]
    succeeds(
        simulate(
            delphes,
            "-n",
            1000 if mode else 200,
            "--seed",
            1,
            "--background",
            *mode,
            *(w for s in settings for w in ("--pythia", s)),
        )
    )
    weights, made = uproot.open("x.root")["Delphes/weight"].array(), description()
    assert ak.max(weights) > 5 * ak.min(weights)
    assert made["cross_section_pb"] == pytest.approx(2.4e5, rel=0.4)
    assert 2 < made["sum_of_weights"] / ak.sum(weights) < 60
    out = process(btag="none")
    assert (out["sumw"], out["sumw_unskimmed"]) == pytest.approx(
        (ak.sum(weights), made["sum_of_weights"]), rel=1e-5
    )


def top_pairs_as_lhe(delphes, events):
    """Undecayed, as MadGraph writes them for ``p p > t t~``."""
    Path("write.py").write_text(f"""
import pythia8
pythia = pythia8.Pythia("", False)
for line in ("Beams:eCM = 13000", "Top:gg2ttbar = on", "PartonLevel:all = off",
             "ProcessLevel:resonanceDecays = off"):
    pythia.readString(line)
pythia.init()
lines = ['<LesHouchesEvents version="1.0">', "<init>", "2212 2212 6500 6500 0 0 0 0 -4 1",
         "500 1 500 1", "</init>"]
for number in range({events}):
    pythia.next()
    lines += ["<event>", f"4 1 {{500 + number}} 172.5 0.0078 0.108"]
    for i in range(3, 7):
        p, made = pythia.process[i], i > 4
        numbers = p.id(), 1 if made else -1, made * 1, made * 2, p.col(), p.acol()
        numbers += p.px(), p.py(), p.pz(), p.e(), p.m(), 0, 9
        lines.append(" ".join(map(str, numbers)))
    lines.append("</event>")
open("tops.lhe", "w").write("\\n".join([*lines, "</LesHouchesEvents>", ""]))
""")
    delphes.run("python", "write.py", folder=Path())
    Path("tops.lhe.gz").write_bytes(gzip.compress(Path("tops.lhe").read_bytes()))


@pytest.mark.parametrize("mode", [(), ("--fast", "--smeared")])
def test_each_event_of_an_lhe_file_is_used_once_and_labelled(delphes, mode):
    top_pairs_as_lhe(delphes, 270)
    succeeds(simulate(delphes, "--lhe", "tops.lhe.gz", "--all-events", "--seed", 1, *mode))
    weights = uproot.open("x.root")["Delphes/weight"].array()
    assert weights.tolist() == pytest.approx(500 + np.arange(270))
    assert description()["cross_section_pb"] == pytest.approx(ak.mean(weights), rel=0.01)
    events = read("x.root")
    assert np.count_nonzero(events.jets["label"]) > 4 * len(events)
    assert median(events, "Top mass") == pytest.approx(161, abs=10)
    Path("cut.lhe").write_text(Path("tops.lhe").read_text()[:-100])
    fails(simulate(delphes, "--lhe", "cut.lhe", "--overwrite"), "middle of an event")
    fails(simulate(delphes, "--lhe", "write.py", "--overwrite"), "not a Les Houches file")


def test_a_second_hard_process_is_labelled_too(delphes):
    text = (helpers.ROOT / "pairton_hep/topologies/ttbar.toml").read_text()
    Path("four.toml").write_text(text.replace('["Top", "Top"]', '["Top", "Top", "Top", "Top"]'))
    second = ("--pythia", "SecondHard:generate = on", "--pythia", "SecondHard:TopPair = on")
    succeeds(simulate(delphes, "-n", 40, "--fast", "--topology", "four.toml", "--seed", 1, *second))
    assert set(flat(uproot.open("x.root")["Delphes/jet_truthmatch"].array())) == set(range(13))


@pytest.mark.parametrize(
    "card", ["delphes_card_HLLHC.tcl", "FCC/FCChh.tcl", "delphes_card_CMS_PileUp.tcl"]
)
def test_stock_cards(delphes, card):
    options = ("-n", 4, "--all-events", "--seed", 1, "--detector", delphes.prefix / "cards" / card)
    if "PileUp" in card:
        fails(simulate(delphes, *options), "MinBias.pileup")
        pion = struct.pack(">i8f", 211, 0, 0, 0, 0, 1, 0, 0, 1.01)
        Path("MinBias.pileup").write_bytes(struct.pack(">i", 1) + pion + struct.pack(">qq", 0, 1))
    succeeds(simulate(delphes, *options))
    assert np.count_nonzero(read("x.root").jets["label"]) > 8


@pytest.mark.parametrize("form", [(), ("--delphes-format",)])
def test_large_jets(delphes, form):
    succeeds(
        simulate(
            delphes,
            "-n",
            40,
            "--fatjets",
            "--seed",
            1,
            "--pythia",
            "PhaseSpace:pTHatMin = 600",
            *form,
        )
    )
    reco = annotated("x.root", "--fatjets", "FatJet", *["--truth"] * (not form))
    merged = reco.top[reco.top.kind == 2]
    assert ak.count(merged.pt) > 25
    assert np.median(flat(merged.mass)) == pytest.approx(175, abs=20)
    assert form or ak.mean(merged.match == 1) > 0.6
    assert len(read_candidates("out.root", source="x.root")) == 40


def test_a_mass_range_is_covered(delphes):
    succeeds(simulate(delphes, "-n", 1000, "--fast", "--seed", 1, "--topology", "ttbar-anymass"))
    masses = fit.observables(read("x.root"), TTBAR)["Top mass"][0]
    assert np.quantile(masses, 0.1) < 160 < 250 < np.quantile(masses, 0.9)


@pytest.mark.parametrize("crash", ["kill -SEGV $$", "echo ' *** Break *** bus error'; exit 129"])
def test_a_job_that_crashes_is_run_again_once(delphes, tmp_path, crash):
    (wrapper := tmp_path / "bin/DelphesPythia8").parent.mkdir()
    for name in ("share", "cards"):
        (tmp_path / name).symlink_to(delphes.prefix / name)
    wrapper.write_text(
        f"#!/bin/sh\nif [ ! -d {tmp_path}/crashed ]; then mkdir {tmp_path}/crashed; {crash}; fi\n"
        f'PATH={delphes.prefix}/bin:$PATH exec DelphesPythia8 "$@"\n'
    )
    wrapper.chmod(0o755)
    command = "simulate", "-n", 20, "--seed", 1, "--delphes", tmp_path
    succeeds(hep(*command, "-o", "x.root"))
    assert description()["generated"] == 20
    wrapper.write_text(f"#!/bin/sh\n{crash}\n")
    fails(hep(*command, "-o", "y.root"), "DelphesPythia8 crashed")


def test_sigterm_ends_the_simulation_and_its_programs(delphes, tmp_path):
    command = [
        SCRIPTS / "pairton-hep",
        "simulate",
        "-o",
        "x.root",
        "-n",
        "100000",
        "--delphes",
        delphes.prefix,
    ]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as running:
        while not list(tmp_path.glob("pairton-*/job.root")) and running.poll() is None:
            time.sleep(0.1)
        running.send_signal(signal.SIGTERM)
        assert running.wait(10) == 143
    assert not [
        path for path in tmp_path.iterdir() if path.name.startswith(("pairton-", "x.root", ".x"))
    ]
