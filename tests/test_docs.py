"""The manual's examples, the scripts in examples/ and processors/, and the built package.

Blocks marked ``python`` or ``sh`` are run, page by page. Those that need what a test cannot have,
such as a batch cluster, are marked ``py`` or ``bash``.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import uproot
from helpers import DATA, EXAMPLE, ROOT, SAMPLE, SCRIPTS, annotate, branches, hep, succeeds, write
from nbclient import NotebookClient

from pairton_hep import read_candidates

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda p: p.name)
def test_the_examples_of_a_page(page, example, jets):
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("*.pairton.root"))
    shutil.copy(SAMPLE, "labelled.root")
    shutil.copy(DATA / "ttbar-ljets.root", "ljets.root")
    nano = branches(jets, "Jet_{}", btag=None) | {"Jet_btagPNetB": 0.9 * jets.btag}
    write("nano.root", nano, "Events")
    names = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            assert code in "".join(path.read_text() for path in ROOT.glob("*/**/*.toml"))
        else:
            for line in code.replace("\\\n", "").splitlines():
                command, *arguments = shlex.split(line, comments=True)
                arguments += ["--steps", "2"] * (arguments[0] == "train")
                succeeds({"pairton-annotate": annotate, "pairton-hep": hep}[command](*arguments))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def script(path, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
    runpy.run_path(str(ROOT / path), run_name="__main__")


def test_the_delphes_analysis(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    script("processors/delphes_top_mass.py", monkeypatch, EXAMPLE, "--workers", 1)
    with uproot.open("histograms.root") as file:
        down, up = (file[f"ttbar/top_mass/jes_{way}"].to_hist() for way in ("down", "up"))
    assert up[170j:].sum().value > down[170j:].sum().value
    assert Path("top_mass.png").exists()


def test_the_nanoaod_analysis(shared, monkeypatch):
    options = ["--tagger", "btagPNetB", "--working-point", 0.245]
    path = shared / "public/nano_tt_v15.root"
    script("processors/nanoaod_own_processor.py", monkeypatch, path, *options)
    assert (
        sum(json.loads(Path("histograms.json").read_text())["ttbar/b_pt"]["storage"]["values"]) > 0
    )


def test_the_lepton_jets_analysis(shared, monkeypatch):
    options = ["--tagger", "btagDeepFlavB", "--working-point", 0.3]
    path = shared / "public/nano_tt_v12.root"
    script("processors/nanoaod_lepton_jets.py", monkeypatch, path, *options)
    with uproot.open("templates.root") as file:
        nominal, up = (file[f"all/ttbar/{name}"].values().sum() for name in ("nominal", "muon_up"))
    assert 0 < nominal < up


def test_the_top_mass_measurement(delphes, monkeypatch):
    monkeypatch.setenv("PAIRTON_DELPHES", str(delphes.prefix))
    options = ["--collisions", "2000", "--data-masses", "186", "--toys", "20", "--workers", "1"]
    program = ROOT / "processors/top_mass_measurement.py"
    subprocess.run([sys.executable, program, "work", "--luminosity", "1", *options], check=True)
    (result,) = json.loads(Path("work/result.json").read_text())
    assert 176 < result["mean_mass"] < 190  # the fit starts at 172.5, and has twenty events
    assert Path("work/top_mass.png").exists()


def test_the_tutorial():
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    printed = "".join(o.get("text", "") for cell in notebook.cells for o in cell.get("outputs", []))
    assert int(re.search(r"Same b-jets in (\d+)%", printed)[1]) > 80


def test_the_physlite_example(shared, monkeypatch, capsys):
    script("examples/physlite.py", monkeypatch, shared / "public/PHYSLITE_example.root")
    assert (
        120 < int(re.search(r"in 100 events, median mass (\d+)", capsys.readouterr().out)[1]) < 300
    )


def test_the_worked_example_of_another_topology(delphes):
    environment = os.environ | {"SHOWERS": "3000", "COLLISIONS": "100", "MINUTES": "0.05"}
    environment |= {
        "PAIRTON_DELPHES": str(delphes.prefix),
        "PATH": f"{SCRIPTS}:{os.environ['PATH']}",
    }
    subprocess.run(["bash", ROOT / "examples/hh4b.sh"], env=environment, check=True)
    assert read_candidates("hh4b_test.root").higgs.fields[-2:] == ["jetIdx1", "jetIdx2"]
    assert Path("hh4b.png").exists()


@pytest.mark.parametrize("source", [str(ROOT), f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_the_built_package_works_outside_the_checkout(source, example):
    if source.startswith("git") and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", source], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", "site", *Path().glob("*.whl")], check=True
    )
    assert {p.name.partition("-")[0] for p in Path("site").iterdir()} == {"bin", "pairton_hep"}
    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    where = [sys.executable, "-c", "import pairton_hep; print(pairton_hep.__file__)"]
    assert subprocess.check_output(where, env=environment, text=True).startswith(
        environment["PYTHONPATH"]
    )
    subprocess.run(["site/bin/pairton-annotate", example], env=environment, check=True)
    assert len(read_candidates(example)) == 4000
