"""The top mass peak in Delphes files, with jet energy variations.

    python processors/delphes_top_mass.py examples/ttbar.root

writes histograms.root and top_mass.png.
"""

import argparse

import matplotlib.pyplot as plt
import mplhep
from coffea import processor
from coffea.nanoevents import DelphesSchema

from pairton_hep import JetResolution, JetScale, PairtonProcessor, save_histograms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    analysis = PairtonProcessor(
        min_btags=2,
        min_prob=0.1,
        variations={
            "jes_up": JetScale(1.03),
            "jes_down": JetScale(0.97),
            "jer": JetResolution(0.05),
        },
    )
    runner = processor.Runner(
        processor.FuturesExecutor(workers=arguments.workers), schema=DelphesSchema
    )
    output = runner({"ttbar": arguments.files}, treename="Delphes", processor_instance=analysis)
    save_histograms(output, "histograms.root")
    print(output["ttbar"]["cutflow"]["nominal", :])

    mplhep.style.use("CMS")
    output["ttbar"]["top_mass"].plot1d(overlay="systematic", yerr=False, flow="none")
    plt.legend()
    plt.savefig("top_mass.png")


if __name__ == "__main__":
    main()
