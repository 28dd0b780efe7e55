"""Likelihood ratios from a tagger's scores."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import onnxruntime
import pytest
import uproot
from helpers import (
    DATA,
    SAMPLE,
    annotate,
    annotated,
    assert_same,
    branches,
    fails,
    flat,
    hep,
    padded,
    read_jets,
    slots_of,
    succeeds,
    write,
)

from pairton_hep import Pairton, PairtonProcessor
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.likelihood_ratios import TaggerCalibration


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Jets with a continuous b score in place of their tag, their file, and its calibration."""
    jets, flavor = read_jets(SAMPLE), uproot.open(SAMPLE)["Delphes/jet_flavor"].array()
    noise = ak.unflatten(np.random.default_rng(0).standard_normal(ak.count(flavor)), ak.num(flavor))
    jets = ak.with_field(
        jets, 1 / (1 + np.exp(2 - noise - 3.1 * (flavor == 5) - 1.25 * (flavor == 4))), "score"
    )
    folder = tmp_path_factory.mktemp("tagger")
    path = write(folder / "mc.root", branches(jets, btag=None, score="score", label="truthmatch"))
    printed = succeeds(hep("calibrate", path, "--score", "jet_score", "-o", folder / "tagger.json"))
    return jets, path, folder / "tagger.json", printed


def test_the_ratios_are_true_ones(scored):
    jets, _, tagger, printed = scored
    assert float(printed.partition("b-jets from W quarks: ")[2][:5]) > 0.9
    assert tagger.stat().st_size < 10_000
    assert tagger.with_suffix(".png").exists()
    jets = jets[(jets.pt > 25) & (abs(jets.eta) < 2.5)]
    events = Events(ak.num(jets).to_numpy(), {k: flat(jets[k]) for k in jets.fields})
    ratio = TaggerCalibration.load(tagger).ratios(events, [events.jets["score"]])["b_ratio"]
    label = events.jets["label"]
    # Weighting b-jets by the inverse of their ratio must give the distribution of W quarks.
    middle = (ratio > -2) & (ratio < 3)
    assert np.mean((np.exp(-ratio) * middle)[label % 3 == 1]) == pytest.approx(
        np.mean(middle[(label > 0) & (label % 3 != 1)]), rel=0.2
    )


def test_a_score_finds_more_tops_than_a_cut_on_it(scored):
    _, path, tagger, _ = scored
    cut = annotated(path, "--truth", "--btag", "jet_score", "--btag-min", 0.58)
    calibrated = annotated(path, "--truth", "--tagger", tagger)
    assert ak.sum(calibrated.match == 1) > 1.06 * ak.sum(cut.match == 1)
    assert ak.sum(calibrated.prob) == pytest.approx(ak.sum(calibrated.match == 1), rel=0.12)


def test_every_interface_applies_it_to_data_too(scored):
    jets, _, tagger, _ = scored
    jets = jets[ak.sum(jets.pt > 25, axis=1) <= 6][:300]
    columns = branches(jets, "Jet_{}", btag=None, score="score")
    reco = Pairton.load(tagger=tagger)(jets[["pt", "eta", "phi", "mass", "score"]])
    assert_same(annotated(write("data.root", columns), "--tagger", tagger), reco)
    out = PairtonProcessor(tagger=tagger, columns=True).process(ak.zip(columns, depth_limit=1))
    assert_same(out["events"]["candidates"][""][0], reco)

    succeeds(hep("export", "--tagger", tagger, "--max-jets", 6))
    feed = {k: padded(jets[k], 0).astype("f4") for k in ("pt", "eta", "phi", "mass", "btag")}
    index, probability = onnxruntime.InferenceSession("pairton.onnx").run(
        None, feed | {"score_score": padded(jets.score, 0).astype("f4")}
    )
    assert [[i for i in row if i >= 0] for row in index.tolist()] == slots_of(reco).tolist()
    np.testing.assert_allclose(probability[:, -1], reco.prob, atol=1e-3)


def test_a_file_of_format_1_still_gives_the_same_ratios():
    stored = json.loads((DATA / "format1.ratios.json").read_text())
    events = Events(np.array([len(stored["pt"])]), {k: np.array(v) for k, v in stored.items()})
    got = TaggerCalibration.load(DATA / "format1.tagger.json").ratios(
        events, [events.jets["score"]]
    )
    for name, values in got.items():
        np.testing.assert_allclose(values, stored[name], atol=1e-4)


def test_what_cannot_be_calibrated_or_applied(scored):
    jets, path, tagger, _ = scored
    few = write("few.root", branches(jets[:40], score="score", label="truthmatch"))
    fails(hep("calibrate", few, "--score", "score"), "too few events")
    fails(
        hep("calibrate", write("data.root", branches(jets, score="score")), "--score", "score"),
        "no flavour truth",
    )
    fails(hep("calibrate", path, "--score", "typo"), "--score", "no field typo")
    fails(annotate(SAMPLE, "-o", "x.root", "--tagger", tagger), "--tagger", "no field score")
    content = json.loads(tagger.read_text())
    for change, message in (
        ({"format_version": 2}, "upgrade"),
        ({"knots": [[0, 1]]}, "do not fit"),
    ):
        Path("bad.json").write_text(json.dumps(content | change))
        fails(annotate(path, "-o", "x.root", "--tagger", "bad.json"), message)
    assert not list(Path().glob("tagger*"))
