"""Open any file that has truth."""

from __future__ import annotations

from pathlib import Path

import h5py

from pairton_hep.common.root_files import is_url
from pairton_hep.inputs.ntuple import Ntuple
from pairton_hep.inputs.spanet import SpanetFile
from pairton_hep.options import InputOptions
from pairton_hep.topology import Topology


def open_labelled(
    source: str | Path, options: InputOptions, topology: Topology
) -> Ntuple | SpanetFile:
    if not is_url(source) and h5py.is_hdf5(source):
        return SpanetFile(source, options, topology)
    return Ntuple(source, options, topology)
