import json
from pathlib import Path

import awkward as ak
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import ROOT, SMALL_PAPER, TINY, fails, hep, random_network, succeeds, topology

from pairton_hep import Pairton, PairtonError
from pairton_hep.export.check import check
from pairton_hep.inputs.selection import Selection
from pairton_hep.model.weights import save_model
from pairton_hep.topology import Topology

FIELDS = ("pt", "eta", "phi", "mass", "btag")


def test_the_export_agrees_with_the_python_call(jets, capfd):
    succeeds(hep("export", "--max-jets", 6))
    assert str(ROOT).encode() not in Path("pairton.onnx").read_bytes()
    assert onnx.load("pairton.onnx").ir_version == 8
    session = onnxruntime.InferenceSession("pairton.onnx")
    assert "onnxruntime" not in capfd.readouterr().err
    assert json.loads(session.get_modelmeta().custom_metadata_map["pairton"])["probabilities"] == [
        "Top",
        "W",
        "Top",
        "W",
        "event",
    ]

    jets = ak.with_field(jets, np.round(jets.pt / 4) * 4, "pt")  # with ties
    jets = ak.with_field(jets, ak.where(jets.phi > 3, np.nan, jets.mass), "mass")
    jets = jets[ak.sum(jets.pt > 25, axis=1) <= 6]
    reco = Pairton.load()(jets)
    slots = ak.concatenate(
        [x[..., None] for x in (reco.top.bJetIdx, reco.w.jetIdx1, reco.w.jetIdx2)], axis=2
    )
    wanted = ak.to_numpy(ak.fill_none(ak.pad_none(ak.flatten(slots, axis=2), 6, clip=True), -1))

    def run(rows, width):
        return session.run(
            None,
            {
                k: ak.to_numpy(
                    ak.fill_none(ak.pad_none(jets[k][rows], width, clip=True), 0)
                ).astype("f4")
                for k in FIELDS
            },
        )

    index, probability = run(slice(None), 30)
    assert index.tolist() == wanted.tolist()
    np.testing.assert_allclose(probability[:, -1], reco.prob, atol=1e-4)
    for row in range(10):  # one event at a time, unpadded, as a C++ framework would
        assert run([row], len(jets[row]))[0].tolist() == [wanted[row].tolist()]
    assert run([0], 0)[0].tolist() == [[-1] * 6]


def test_several_multiplicities_and_pruned_jets():
    higgs = topology("H", H="b b")
    network = random_network(TINY.updated(searched_jets=3, max_jets=4, blocks=1), higgs)
    save_model(Path("m"), network, Selection(), {})
    succeeds(hep("export", "--model", "m"))
    check(Path("pairton.onnx").read_bytes(), Pairton.load("m"), 4)


def test_leptons_own_inputs_and_the_iterative_decoder(capfd):
    own = Topology.load("ttbar-ljets").updated(jet_inputs=["score"], event_inputs=["pileup"])
    save_model(Path("m"), random_network(SMALL_PAPER.updated(max_jets=4), own), Selection(), {})
    succeeds(hep("export", "--model", "m", "--decoder", "iterative"))
    inputs = [i.name for i in onnxruntime.InferenceSession("pairton.onnx").get_inputs()]
    assert inputs == [*FIELDS, "input_score", "input_pileup", "leptons"]
    assert "onnxruntime" not in capfd.readouterr().err
    with pytest.raises(PairtonError, match="differs from torch"):
        check(
            Path("pairton.onnx").read_bytes(), Pairton.load("m", pt_min=40, decoder="iterative"), 4
        )
    fails(hep("export", "-o", "x.onnx", "--max-jets", 3), "from 6 to 16")
