"""A stored result belongs to its events, and nothing is replaced unasked."""

import shutil
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import SCRIPTS, annotate, assert_same, branches, fails, hep, succeeds, write

from pairton_hep import PairtonError, read_candidates
from pairton_hep.common.atomic_files import writing


def rewrite(path, columns, tree="events"):
    """As ROOT's UPDATE mode does: the file keeps its UUID."""
    with uproot.update(path) as file:
        del file[tree]
    write(path, columns, tree)


CHANGES = {
    "rescaled": lambda jets: ak.with_field(jets, 1.001 * jets.pt, "pt"),
    "one tag": lambda jets: ak.concatenate(
        [jets[:-1], ak.with_field(jets[-1:], 1 - jets.btag[-1:], "btag")]
    ),
    "jets reordered": lambda jets: jets[:, ::-1],
    "events reordered": lambda jets: jets[::-1],
    "skimmed": lambda jets: jets[::2],
    "merged": lambda jets: ak.concatenate([jets, jets]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("options", [(), ("--in-place",)])
def test_changed_events_are_noticed(jets, change, options):
    succeeds(annotate(write("in.root", branches(jets[:60])), *options))
    rewrite("in.root", branches(CHANGES[change](jets[:60])))
    with pytest.raises(PairtonError, match="before its events changed; annotate again"):
        read_candidates("in.root")
    fails(hep("plot", "in.root"), "annotate again")


def test_other_columns_may_change(jets, reco):
    succeeds(annotate(write("in.root", branches(jets))))
    Path("in.root").unlink()
    assert_same(
        read_candidates(write("in.root", branches(jets) | {"new": np.ones(len(jets))})), reco
    )


def test_two_results_ask_which(jets, pairton, reco):
    succeeds(annotate(write("in.root", branches(jets)), "--in-place"))
    succeeds(annotate("in.root", "--pt-min", 40))
    with pytest.raises(PairtonError, match="different candidates; choose with friend="):
        read_candidates("in.root")
    fails(hep("plot", "in.root"), "--friend")
    assert_same(read_candidates("in.root", friend="in.root"), reco)
    assert_same(read_candidates("in.root", friend="in.pairton.root"), pairton(jets, pt_min=40))


@pytest.mark.parametrize("options", [(), ("--in-place",)])
def test_each_input_tree_keeps_its_own_result(jets, reco, pairton, options):
    write("in.root", branches(jets[:100]), "nominal")
    write("in.root", branches(jets[100:150]), "JES_up")
    succeeds(annotate("in.root", "--tree", "nominal", *options))
    assert 'AddFriend("Pairton_JES_up"' in succeeds(
        annotate("in.root", "--tree", "JES_up", *options)
    )
    fails(annotate("in.root", "--tree", "nominal", *options), "tree nominal", "--overwrite")
    succeeds(annotate("in.root", "--tree", "nominal", "--overwrite", "--pt-min", 30, *options))
    assert_same(read_candidates("in.root", tree="nominal"), pairton(jets[:100], pt_min=30))
    assert_same(read_candidates("in.root", tree="JES_up"), reco[100:150])
    with pytest.raises(PairtonError, match="tree=, from JES_up, nominal"):
        read_candidates("in.root")
    succeeds(hep("plot", "in.root", "--tree", "JES_up"))


def test_the_friend_of_another_input_is_not_added_to(jets):
    succeeds(annotate(write("a.root", branches(jets[:50]), "first"), "-o", "out.root"))
    fails(annotate(write("b.root", branches(jets[50:99]), "second"), "-o", "out.root"), "exists")


def test_a_file_that_was_never_closed(jets):
    path = write("in.root", branches(jets[:20]))
    content = bytearray(path.read_bytes())
    content[16:24] = bytes(8)  # fSeekFree and fNbytesFree
    path.write_bytes(content)
    fails(annotate(path, "--in-place"), "never closed")
    assert path.read_bytes() == content


@pytest.mark.skipif(sys.platform != "linux", reason="needs leases")
def test_a_file_that_a_job_still_writes_is_not_replaced(jets):
    path = write("in.root", branches(jets[:20]))
    with path.open("r+b"), Path("out.root").open("wb"):
        fails(annotate(path, "--in-place"), "still open for writing")
        fails(annotate(path, "-o", "out.root", "--overwrite"), "still open for writing")
    succeeds(annotate(path, "--in-place"))


def test_two_runs_on_one_output(jets):
    path = write("in.root", branches(jets[:20]))
    with writing(Path("in.pairton.root"), overwrite=False) as temporary:
        temporary.write_text("first")
        fails(annotate(path), "another run is writing")
    assert Path("in.pairton.root").read_text() == "first"


def test_an_output_that_appears_meanwhile_is_kept():
    with pytest.raises(PairtonError, match="exists"), writing(Path("out"), overwrite=False):
        Path("out").write_text("precious")
    assert [(p.name, p.read_text()) for p in Path().iterdir()] == [("out", "precious")]


def test_a_new_folder_and_earlier_friends(jets):
    path = write("in.root", branches(jets[:20]))
    succeeds(annotate(path, "-o", "new/dir/"))
    assert len(read_candidates("new/dir/in.pairton.root")) == 20
    fails(hep("plot", "new/dir/in.pairton.root", "-o", "plots/"), "is a folder")
    succeeds(annotate(path))
    succeeds(annotate(*Path().glob("*.root"), "--in-place"))


def test_the_work_goes_on_when_nobody_reads_the_output(jets):
    shutil.copy(write("a.root", branches(jets[:20])), "b.root")
    command = [SCRIPTS / "pairton-annotate", "a.root", "b.root"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert len(read_candidates("b.root")) == 20


TERMINATED = """
import os, signal, sys
from pairton_hep.cli.annotate import annotate
from pairton_hep.inputs.trees import TreeColumns

TreeColumns.fetch = lambda *_, **__: os.kill(os.getpid(), signal.SIGTERM) or signal.pause()
annotate(sys.argv[1:])
"""


def test_sigterm_while_reading_stops_the_whole_run(jets):
    shutil.copy(write("a.root", branches(jets[:20])), "b.root")
    result = subprocess.run(
        [sys.executable, "-c", TERMINATED, "a.root", "b.root"], capture_output=True, timeout=100
    )
    assert (result.returncode, result.stderr) == (143, b"")
    assert sorted(p.name for p in Path().iterdir()) == ["a.root", "b.root"]
