"""Pairton as one line of your own processor, on CMS NanoAOD.

    python processors/nanoaod_own_processor.py nano.root --tagger btagPNetB --working-point 0.245

writes histograms.json. Take the working point for your year from the CMS b-tagging group.
"""

import argparse
from typing import Any

import awkward as ak
import hist
from coffea import processor
from coffea.nanoevents import NanoAODSchema

from pairton_hep import Pairton, save_histograms


class TopPairs(processor.ProcessorABC):
    def __init__(self, tagger: str, working_point: float) -> None:
        self.tagger, self.working_point = tagger, working_point

    def process(self, events: ak.Array) -> dict[str, Any]:
        weight = events.genWeight if "genWeight" in events.fields else ak.ones_like(events.run)
        jets = events.Jet[(events.Jet.pt > 30) & (abs(events.Jet.eta) < 2.4)]

        reco = Pairton.load()(jets, btag=jets[self.tagger] > self.working_point)

        sure = reco.prob > 0.1
        tops, b_jets = reco.top[sure], jets[reco.top.bJetIdx][sure]
        pair_mass = hist.Hist.new.Reg(40, 0, 2000, name="mass", label="ttbar mass [GeV]").Weight()
        b_pt = hist.Hist.new.Reg(30, 0, 300, name="pt", label="b-jet $p_T$ [GeV]").Weight()
        pair_mass.fill((tops[:, 0] + tops[:, 1]).mass, weight=weight[sure])
        b_pt.fill_flattened(b_jets.pt, weight=weight[sure])
        results = {"ttbar_mass": pair_mass, "b_pt": b_pt, "sumw": float(ak.sum(weight))}
        return {events.metadata["dataset"]: results}

    def postprocess(self, accumulator: dict[str, Any]) -> dict[str, Any]:
        return accumulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--tagger", required=True)
    parser.add_argument("--working-point", type=float, required=True)
    arguments = parser.parse_args()

    analysis = TopPairs(arguments.tagger, arguments.working_point)
    runner = processor.Runner(processor.IterativeExecutor(), schema=NanoAODSchema)
    output = runner({"ttbar": arguments.files}, treename="Events", processor_instance=analysis)
    save_histograms(output, "histograms.json")
    print(output["ttbar"]["ttbar_mass"])


if __name__ == "__main__":
    main()
