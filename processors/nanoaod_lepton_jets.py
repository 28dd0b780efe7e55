"""Lepton+jets on CMS NanoAOD, with jet corrections and scale factors from correctionlib.

    python processors/nanoaod_lepton_jets.py ttbar.root --tagger btagPNetB --working-point 0.245

It writes histograms.root, templates.root for cabinetry, and top_mass.png. The corrections in
example_corrections.json are made up: give --corrections the files of your year, and change the
names and the arguments below to theirs.
"""

import argparse
from functools import partial
from pathlib import Path

import awkward as ak
import correctionlib
import hist
import numpy as np
from coffea import processor
from coffea.analysis_tools import Weights
from coffea.nanoevents import NanoAODSchema

from pairton_hep import PairtonProcessor, normalise, plot_stack, save_histograms, save_templates


def evaluate(correction, *arguments):
    """For jagged arrays, which correctionlib takes flat."""
    jagged = [argument for argument in arguments if not isinstance(argument, str)]
    flat = [a if isinstance(a, str) else ak.to_numpy(ak.flatten(a)) for a in arguments]
    return ak.unflatten(correction.evaluate(*flat), ak.num(jagged[0]))


def scaled(jets, factor):
    return ak.with_field(ak.with_field(jets, jets.pt * factor, "pt"), jets.mass * factor, "mass")


def is_simulation(events):
    return "genWeight" in events.fields


def corrected_jets(corrections, events):
    return scaled(events.Jet, evaluate(corrections["jet_energy"], events.Jet.eta, events.Jet.pt))


def varied_jets(corrections, sign, events, jets):
    uncertainty = evaluate(corrections["jet_energy_uncertainty"], jets.eta, jets.pt)
    return scaled(jets, 1 + sign * is_simulation(events) * uncertainty)


def weights(corrections, events):
    found = Weights(len(events))
    if not is_simulation(events):
        found.add("data", np.ones(len(events)))
        return found
    muons = events.Muon[events.Muon.tightId & (events.Muon.pt > 25)]
    factors = [evaluate(corrections["muon_id"], way, muons.pt) for way in ("nominal", "up", "down")]
    found.add("generator", events.genWeight)
    found.add("muon", *(ak.prod(factor, axis=1) for factor in factors))
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="+", help="simulated top pairs")
    parser.add_argument("--data", nargs="*", default=[])
    parser.add_argument("--tagger", required=True)
    parser.add_argument("--working-point", type=float, required=True)
    parser.add_argument(
        "--corrections", default=Path(__file__).with_name("example_corrections.json")
    )
    parser.add_argument("--cross-section", type=float, default=405.0, help="in pb")
    parser.add_argument("--luminosity", type=float, default=1000.0, help="in 1/pb")
    arguments = parser.parse_args()

    corrections = correctionlib.CorrectionSet.from_file(str(arguments.corrections))
    b_pt = hist.axis.Regular(15, 0, 300, name="pt", label="$p_T$ of the leptonic top's b-jet [GeV]")
    analysis = PairtonProcessor(
        "ttbar-ljets",
        btag=arguments.tagger,
        btag_min=arguments.working_point,
        min_btags=1,
        jets=partial(corrected_jets, corrections),
        weight=partial(weights, corrections),
        variations={
            "jes_up": partial(varied_jets, corrections, 1),
            "jes_down": partial(varied_jets, corrections, -1),
        },
        regions={
            "all": lambda events, reco: reco.prob > 0,
            "sure": lambda events, reco: reco.prob > 0.3,
        },
        histograms={"b_pt": (b_pt, lambda events, reco: events.Jet.pt[reco.lep_top.bJetIdx])},
        binning={
            "top_mass": hist.axis.Regular(
                15, 100, 400, name="mass", label="Hadronic top mass [GeV]"
            )
        },
    )
    data = "data" if arguments.data else None
    fileset = {"ttbar": arguments.files} | ({data: arguments.data} if data else {})
    runner = processor.Runner(processor.IterativeExecutor(), schema=NanoAODSchema)
    out = runner(fileset, treename="Events", processor_instance=analysis)
    out = normalise(out, {"ttbar": arguments.cross_section}, arguments.luminosity)
    save_histograms(out, "histograms.root")
    save_templates(out, "top_mass", "templates.root", data=data, style="cabinetry")
    plot_stack(out, "top_mass", data=data, region="all").savefig("top_mass.png")
    print(out["ttbar"]["yields"]["nominal", :])


if __name__ == "__main__":
    main()
