"""Every layout gives the same answer, or a message that names the choice."""

import functools
import http.server
import threading
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory
from helpers import (
    TTBAR,
    annotate,
    annotated,
    assert_same,
    branches,
    fails,
    flat,
    indices,
    installed,
    succeeds,
    write,
)

from pairton_hep import Pairton, read_candidates
from pairton_hep.inputs.ntuple import Ntuple
from pairton_hep.options import InputOptions

NANO_TAGS = ("--btag", "Jet_btagDeepFlavB", "--btag-min", 0.3)


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("jet_{}", {"mass": "m", "btag": "bTag"}),
        ("JET_{}", {"pt": "PT", "eta": "ETA", "phi": "PHI", "mass": "M", "btag": "BTAG"}),
        ("Jet.{}", {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "btag": "BTag"}),
        ("jets{}", {"pt": "Pt", "eta": "Eta", "phi": "Phi", "mass": "Mass", "btag": "IsBTagged"}),
        ("jet_{}", {"pt": "pt_NOSYS", "mass": "m_NOSYS"}),
        ("ak4jet_{}", {}),
    ],
)
def test_spellings(jets, reco, template, names):
    assert_same(annotated(write("in.root", branches(jets, template, **names))), reco)


def test_doubles_with_energy_in_mev(jets, reco):
    p = vector.zip({k: ak.values_astype(jets[k], float) for k in ("pt", "eta", "phi", "mass")})
    columns = {"jet_pt": 1000 * p.pt, "jet_eta": p.eta, "jet_phi": p.phi, "jet_e": 1000 * p.E}
    path = write("in.root", columns | {"jet_btag": 1.0 * jets.btag})
    fails(annotate(path), "--unit MeV")
    assert not list(Path().glob("*pairton*"))
    assert_same(annotated(path, "--unit", "MeV"), reco)


def test_rntuple_and_padded_arrays(jets, reco):
    assert_same(annotated(write("rn.root", branches(jets), rntuple=True)), reco)
    assert_same(annotated(write("records.root", {"Jet": jets}, rntuple=True)), reco)
    padded = {
        k: ak.to_numpy(ak.fill_none(ak.pad_none(v, 20, clip=True), -99))
        for k, v in branches(jets).items()
    }
    assert_same(annotated(write("padded.root", padded)), reco)


def test_std_vector_written_by_root(jets, reco, delphes):
    ak.to_json(jets, "jets.json")
    Path("write.py").write_text("""
import json, ROOT
with ROOT.TFile("in.root", "RECREATE"):
    tree = ROOT.TTree("reco", "")
    kinds = {"pt": "float", "eta": "double", "phi": "float", "mass": "double", "btag": "int"}
    vectors = {name: ROOT.std.vector[kind]() for name, kind in kinds.items()}
    for name, values in vectors.items():
        tree.Branch(f"jet_{name}", values)
    for event in json.load(open("jets.json")):
        for name, values in vectors.items():
            values.clear()
            for jet in event:
                values.push_back(jet[name])
        tree.Fill()
    tree.Write()
""")
    delphes.run("python", "write.py", folder=Path())
    assert_same(annotated("in.root"), reco)


def test_the_delphes_tag_is_a_bit_mask(jets, reco):
    mask = ak.values_astype(ak.where(jets.btag, 7, ak.local_index(jets) % 2 * 2), np.uint32)
    names = {"pt": "PT", "mass": "Mass", "btag": None}
    path = write("in.root", branches(jets, "Jet.{}", **names) | {"Jet.BTag": mask}, "Delphes")
    assert_same(annotated(path), reco)
    assert_same(annotated(path, "--btag-bit", 2), reco)
    assert indices(annotated(path, "--btag-bit", 1)) != indices(reco)


@pytest.mark.parametrize("tagged", [4, 0.9])
def test_other_tags_beyond_zero_and_one_need_a_choice(jets, reco, tagged):
    path = write("in.root", branches(jets) | {"jet_btag": tagged * jets.btag})
    fails(annotate(path), "jet_btag", "--btag-min", "--btag-bit")
    assert_same(annotated(path, "--btag-min", tagged), reco)


def test_no_tagger(jets, pairton):
    path = write("in.root", branches(jets, btag=None))
    fails(annotate(path), "--btag none")
    fails(annotate(path, "--btag", "typo"), "no branch typo")
    assert_same(annotated(path, "--btag", "none"), pairton(jets, btag=jets.pt < 0))


def test_ambiguous_files_list_what_they_hold(jets, reco):
    write("in.root", branches(jets[:5]), "nominal")
    path = write(
        "in.root", branches(jets, "KTjet_{}") | branches(jets[::-1], "VLCjet_{}"), "folder/varied"
    )
    fails(annotate(path), "--tree", "nominal", "folder/varied")
    fails(annotate(path, "--tree", "typo"), "no tree typo", "nominal")
    fails(annotate(path, "--tree", "folder/varied"), "--jets", "KTjet", "VLCjet")
    fails(annotate(path, "--tree", "nominal", "--jets", "typo"), "no collection typo", "jet")
    assert_same(annotated(path, "--tree", "folder/varied", "--jets", "KTjet"), reco)


def test_unusable_files(jets, example):
    fails(annotate("missing.root"), "missing.root", "no such file")
    fails(annotate(Path.cwd()), "folder")
    Path("text.root").write_text("not ROOT")
    fails(annotate("text.root"), "not a ROOT file")
    Path("cut.root").write_bytes(example.read_bytes()[:300_000])
    fails(annotate("cut.root"), "cut.root", "complete")
    with uproot.recreate("hist.root") as file:
        file["h"] = np.histogram([1, 2])
    fails(annotate("hist.root"), "no tree")
    fails(annotate(write("no_phi.root", branches(jets, phi=None))), "no phi branch")
    fails(annotate(write("no_jets.root", {"x": np.arange(3)})), "no jets")
    fails(
        annotate(write("ragged.root", branches(jets) | {"jet_eta": jets.eta[:, 1:]})),
        "jet_eta",
        "each jet",
    )
    assert not list(Path().glob("*pairton*"))


def test_a_damaged_basket_leaves_no_output(jets):
    path = write("in.root", branches(jets))
    start = int(uproot.open(path)["events/jet_eta"].member("fBasketSeek")[0]) + 200
    data = bytearray(path.read_bytes())
    data[start : start + 50] = bytes(50)
    path.write_bytes(data)
    fails(annotate(path), "in.root", "cannot be read")
    assert [p.name for p in Path().iterdir()] == ["in.root"]


def test_an_empty_tree(jets, reco):
    assert annotated(write("in.root", branches(jets[:0]))).type.content == reco.type.content


@pytest.mark.parametrize("name", ["a b.root", "run:1.root", "x[1].root", "ünï.root.1", "no_suffix"])
def test_awkward_file_names(jets, reco, name):
    write("in.root", branches(jets)).rename(name)
    succeeds(annotate(name))
    assert_same(read_candidates(name), reco)


@pytest.mark.parametrize("size", [7, 100, 250, 10_000])
def test_chunk_size_does_not_matter(jets, reco, pairton, size):
    columns = branches(jets[:300])
    with uproot.recreate("in.root") as file:
        tree = file.mktree("events", {k: v.type.content for k, v in columns.items()})
        for rows in (slice(0, 10), slice(10, 230), slice(230, 240), slice(240, 300)):
            tree.extend({k: v[rows] for k, v in columns.items()})
    with Ntuple("in.root", InputOptions(), TTBAR) as ntuple:
        chunks = [
            chunk.to_awkward()
            for chunk in pairton.stream(events for events, _ in ntuple.read(size))
        ]
    assert max(map(len, chunks)) <= size
    assert_same(ak.concatenate(chunks), reco[:300])


def test_a_url(jets, reco, tmp_path):
    (tmp_path / "served").mkdir()
    write("served/remote.root", branches(jets))
    assert_same(annotated((tmp_path / "served/remote.root").as_uri()), reco)

    class Ranges(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_GET(self):
            data = (tmp_path / "served/remote.root").read_bytes()
            start, _, stop = (
                self.headers.get("Range", f"=0-{len(data)}").split("=")[1].partition("-")
            )
            part = data[int(start) : int(stop) + 1]
            self.send_response(206)
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part)

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Ranges, directory="served")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/remote.root"
        succeeds(annotate(url))
        fails(annotate(url, "--in-place"), "local file")
        server.shutdown()
    assert_same(read_candidates("remote.pairton.root"), reco)


@pytest.mark.parametrize(
    ("name", "options", "entries"),
    [
        ("data/delphes_stock_atlas", (), 20),
        ("data/delphes_filtered_particles", (), 10),
        ("public/uproot-issue513", (), 10),
        ("public/nano_dy_empty", NANO_TAGS, 0),
        ("public/nano_dy_rntuple", NANO_TAGS, 40),
        ("public/nano_tt_v12", NANO_TAGS, 200),
        ("public/nano_tt_v15", NANO_TAGS, 200),
    ],
)
def test_files_that_others_made(shared, name, options, entries):
    path = shared / f"{name}.root"
    if options:
        fails(annotate(path, "-o", "out.root"), "--btag-min", "Jet_btagDeepFlavB")
    reco = annotated(path, *options, "--no-default-cuts")
    tree = uproot.open(path)["Events" if options else "Delphes"]
    fields = (
        ("Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass")
        if options
        else ("Jet.PT", "Jet.Eta", "Jet.Phi", "Jet.Mass")
    )
    p = vector.zip(
        {k: tree[v].array() for k, v in zip(("pt", "eta", "phi", "mass"), fields, strict=True)}
    )
    assert len(reco) == entries
    assert ak.all(
        (ak.num(reco.top) == 2) == (ak.sum((p.pt > 25) & (abs(p.eta) < 2.5), axis=1) >= 6)
    )
    top = p[reco.top.bJetIdx] + p[reco.w.jetIdx1] + p[reco.w.jetIdx2]
    np.testing.assert_allclose(flat(reco.top.mass), flat(top.mass), rtol=1e-3)


def test_a_server_without_ranges(jets, tmp_path):
    write("remote.root", branches(jets))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = installed("pairton-annotate", f"http://127.0.0.1:{server.server_port}/remote.root")
        server.shutdown()
    assert result.returncode == 1
    assert "does not support range requests" in result.stderr


def test_no_candidate_of_a_real_nanoaod_uses_a_lepton_or_a_failing_jet(shared):
    path = shared / "public/nano_tt_v12.root"
    events = NanoEventsFactory.from_root({str(path): "Events"}, schemaclass=NanoAODSchema).events()
    reco = annotated(path, *NANO_TAGS)
    used = events.Jet[ak.Array(indices(reco))]
    muons = events.Muon[events.Muon.tightId & (events.Muon.pfRelIso04_all < 0.15)]
    assert ak.count(used.pt) > 50
    assert ak.all(used.jetId & 2 > 0)
    for leptons in (muons, events.Electron[events.Electron.cutBased >= 3]):
        assert ak.min(used.metric_table(leptons[leptons.pt > 15])) > 0.4
    pairton = Pairton.load(btag="btagDeepFlavB", btag_min=0.3)
    assert indices(pairton(events)) == indices(pairton(events.Jet)) == indices(reco)


def test_nanoaod_shows_a_top_peak(shared):
    reco = annotated(shared / "public/nano_tt_v15.root", *NANO_TAGS)
    sure = flat(reco.top.mass[reco.top.prob > 0.4])
    assert len(sure) > 30
    assert np.median(sure) == pytest.approx(170, abs=8)


def test_physlite_names_its_choices(shared):
    path = shared / "public/PHYSLITE_example.root"
    fails(annotate(path, "-o", "out.root"), "AnalysisJetsAuxDyn has no b-tag")
    fails(annotate(path, "-o", "out.root", "--btag", "none"), "--unit MeV")
    assert 100 < np.median(flat(annotated(path, "--btag", "none", "--unit", "MeV").top.mass)) < 400
