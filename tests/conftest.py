import shutil

import pytest
import torch
from helpers import EXAMPLE, SAMPLE, SHARED, read_jets

from pairton_hep import Pairton, PairtonError
from pairton_hep.simulation.installation import Installation

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def jets():
    """600 simulated events, with their truth."""
    return read_jets(SAMPLE, 600)


@pytest.fixture(scope="session")
def pairton():
    return Pairton.load(device="cpu")


@pytest.fixture(scope="session")
def reco(pairton, jets):
    return pairton(jets)


@pytest.fixture
def example(tmp_path):
    """A copy of the example, a real Delphes file."""
    return shutil.copyfile(EXAMPLE, tmp_path / "events.root")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the sample files are not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def delphes():
    import os
    from pathlib import Path

    prefix = os.environ.get("PAIRTON_DELPHES")
    try:
        return Installation.find(Path(prefix) if prefix else None)
    except PairtonError:
        if prefix:
            raise
        pytest.skip("Delphes is not installed")
