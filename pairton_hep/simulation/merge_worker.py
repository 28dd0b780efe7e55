"""Merge Delphes files, leaving out references to particles that were not written.

This script runs in the Python that came with Delphes, because only ROOT can write Delphes' classes.
Usage: python merge_worker.py OUTPUT KEY DESCRIPTION INPUT...
"""

import sys

import ROOT

LZMA = 209


def main(output: str, key: str, description: str, inputs: list[str]) -> None:
    ROOT.gSystem.Load("libDelphes")
    chain = ROOT.TChain("Delphes")
    for path in inputs:
        chain.Add(path)
    for branch in ("*Jet.Constituents", "*Jet.Particles", "*.Particle", "Weight*"):
        chain.SetBranchStatus(branch, False)
    with ROOT.TFile(output, "RECREATE", "", LZMA):
        tree = chain.CloneTree(0)
        for branch in tree.GetListOfBranches():
            branch.SetCompressionSettings(LZMA)
        tree.CopyEntries(chain)
        tree.Write("", ROOT.TObject.kOverwrite)
        ROOT.TObjString(description).Write(key)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])
