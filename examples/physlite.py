"""Top candidates in an ATLAS PHYSLITE file: python examples/physlite.py DAOD_PHYSLITE.root

PHYSLITE is in MeV, and a jet reaches its b-tagging scores through an element link.
"""

import sys

import awkward as ak
import numpy as np
import uproot

from pairton_hep import Pairton

# DL1dv01 at 77% efficiency. Check both numbers against the recommendations for your release.
CHARM_FRACTION, WORKING_POINT = 0.018, 2.456

with uproot.open(sys.argv[1]) as file:
    tree = file["CollectionTree"]
    jets = ak.zip(
        {name: tree[f"AnalysisJetsAuxDyn.{name}"].array() for name in ("pt", "eta", "phi", "m")}
    )
    link = tree["AnalysisJetsAuxDyn.btaggingLink.m_persIndex"].array()
    b, c, light = (tree[f"BTagging_AntiKt4EMPFlowAuxDyn.DL1dv01_p{f}"].array()[link] for f in "bcu")

score = np.log(b / (CHARM_FRACTION * c + (1 - CHARM_FRACTION) * light))
reco = Pairton.load(unit="MeV")(jets, btag=score > WORKING_POINT)

masses = ak.flatten(reco.top.mass)  # in GeV, whatever the input's unit
print(
    f"{len(masses)} top candidates in {len(reco)} events, median mass {np.median(masses):.0f} GeV"
)
