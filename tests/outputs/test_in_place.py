"""--in-place leaves the original bytes or the finished file, whatever happens."""

import errno
import hashlib
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import uproot
from helpers import SCRIPTS, annotate, assert_same, branches, fails, installed, succeeds, write

from pairton_hep import read_candidates


def files():
    return sorted(p.name for p in Path().iterdir())


def test_the_tree_is_added_and_nothing_else_changes(example):
    before = uproot.open(example)
    streamers, jets = set(before.file.streamers), before["Delphes/Jet.PT"].array().tolist()
    succeeds(annotate(example, "-o", "friend.root"))
    example.chmod(0o640)
    Path("link.root").symlink_to(example)
    succeeds(annotate("link.root", "--in-place", "--pt-min", 40))
    fails(annotate(example, "--in-place"), "--overwrite")
    succeeds(annotate(example, "--in-place", "--overwrite"))

    after = uproot.open(example)
    assert [key for key in after if key.startswith("Pairton")] == [
        "PairtonInfo;1",
        "Pairton;1",
        "PairtonSource;1",
    ]
    assert streamers <= set(after.file.streamers)
    assert after["Delphes/Jet.PT"].array().tolist() == jets
    assert example.stat().st_mode & 0o777 == 0o640
    assert Path("link.root").is_symlink()
    assert files() == ["events.root", "friend.root", "link.root"]
    assert_same(read_candidates(example), read_candidates("friend.root", source=example))


def test_an_rntuple_survives(jets, reco):
    succeeds(annotate(write("in.root", branches(jets), rntuple=True), "--in-place"))
    assert uproot.open("in.root")["events"]["jet_pt"].array().tolist() == jets.pt.tolist()
    assert_same(read_candidates("in.root"), reco)


def test_a_users_own_tree_of_that_name_is_kept(jets):
    write("in.root", branches(jets))
    before = write("in.root", {"x": jets.pt}, "Pairton").read_bytes()
    fails(annotate("in.root", "--in-place", "--overwrite"), "not from pairton-annotate")
    assert Path("in.root").read_bytes() == before


KILLER = """
import os, shutil, signal, sys, uproot.sink.file
from pathlib import Path
from pairton_hep.outputs.annotate import annotate_file
from pairton_hep.reconstruct import Pairton

pairton, original = Pairton.load(device="cpu", threads=1), Path("in.root").read_bytes()
annotate_file(pairton, "in.root", Path("warm.root"))

def doomed(function):
    def call(*arguments):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return call

sink = uproot.sink.file.FileSink
sink.write, os.fsync, os.replace = doomed(sink.write), doomed(os.fsync), doomed(os.replace)
for left in range(0, 1_000, 11):
    if (child := os.fork()) == 0:
        annotate_file(pairton, "in.root", None)
        os._exit(0)
    if (status := os.waitpid(child, 0)[1]) == 0:
        break
    assert status == signal.SIGKILL
    assert Path("in.root").read_bytes() == original, left
print(left // 11)
"""


def test_kills_at_many_writes_lose_nothing(jets, reco):
    write("in.root", branches(jets[:20]))
    result = subprocess.run([sys.executable, "-c", KILLER], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 10
    assert_same(read_candidates("in.root"), reco[:20])
    assert files() == ["in.root", "warm.root"]  # each run cleared what the one before had left


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cleans_up(jets, number):
    before = write("in.root", branches(jets[[*range(600)] * 150])).read_bytes()
    command = [SCRIPTS / "pairton-annotate", "in.root", "--in-place"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        while len(files()) == 1 and process.poll() is None:
            time.sleep(0.02)
        time.sleep(0.5)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert files() == ["in.root"]
    assert Path("in.root").read_bytes() == before


def test_a_full_disk(example):
    before = example.read_bytes()
    limit = (len(before) + 80_000,) * 2
    result = installed(
        "pairton-annotate",
        example,
        "--in-place",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert result.returncode == 1
    assert result.stderr == f"Error: cannot write {example}: {os.strerror(errno.EFBIG)}\n"
    assert files() == ["events.root"]
    assert example.read_bytes() == before


def grow(path, size):
    """Leave a hole at the end of a ROOT file, which takes no room on disk."""
    with uproot.update(path) as file:
        free, sink = file._cascading.freesegments, file.file.sink
        free.data.slices = ()
        free.allocate(size - free.data.end)
        free.write(sink)
        sink.set_file_length(free.fileheader.end)


def test_growing_across_two_gigabytes(example):
    grow(example, 2_000_000_000 - 100_000)
    try:
        succeeds(annotate(example, "--in-place"))
        assert example.stat().st_size > 2_000_000_000
        with uproot.open(example) as file:
            assert "Jet" in file.file.streamers
            assert len(read_candidates(example)) == len(file["Delphes/Jet.PT"].array())
    finally:
        example.unlink()


def test_too_near_two_gigabytes_is_refused(example):
    def ends():
        with example.open("rb") as file:
            return (
                hashlib.sha256(file.read(3_000_000)).digest(),
                example.stat().st_size,
                example.stat().st_ino,
            )

    grow(example, 2_000_000_000 - 1_000)
    before = ends()
    fails(annotate(example, "--in-place"), "unchanged", "2 GB")
    assert ends() == before
    assert files() == ["events.root"]
