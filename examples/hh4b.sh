#!/usr/bin/env bash
# A final state that the package does not ship, from simulation to a plot, in the current folder.
# It needs Delphes. The three numbers can be set from outside to make it quicker or better.
set -euo pipefail
topology="$(dirname "$0")/hh4b.toml"

pairton-hep simulate --topology "$topology" --fast -n "${SHOWERS:-120000}" --seed 1 -o hh4b_train.root
pairton-hep simulate --topology "$topology" -n "${COLLISIONS:-5000}" --seed 2 -o hh4b_test.root
pairton-hep train hh4b_train.root --topology "$topology" --from tth --minutes "${MINUTES:-2}" -o hh4b.safetensors
pairton-hep evaluate hh4b_test.root --model hh4b.safetensors
pairton-annotate hh4b_test.root --model hh4b.safetensors
pairton-hep plot hh4b_test.pairton.root --min-prob 0 --min-prob 0.5 -o hh4b.png
