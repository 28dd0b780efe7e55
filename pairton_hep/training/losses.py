"""What the two decoders are trained on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pairton_hep.model import graphs
from pairton_hep.model.config import Precision
from pairton_hep.model.joint import Posterior
from pairton_hep.model.network import Encoding, Network, Votes
from pairton_hep.model.tables import Tables
from pairton_hep.training.batches import Batch


@dataclass(frozen=True)
class Truth:
    candidates: dict[int, Tensor]
    """For each node with jets, its true candidate [batch]; meaningless where it is unmatched."""
    outermost: dict[int, Tensor]
    """Likewise, whether it is matched while its parent is not."""
    pattern: Tensor
    """[batch]: position in `Topology.patterns`. Zero is complete."""

    @classmethod
    def of(cls, batch: Batch, tables: Tables) -> Truth:
        topology = tables.topology
        nodes = {i: node for i, node in enumerate(topology.nodes) if node.slots}
        matched = {i: np.all(batch.slots[list(n.slots)] >= 0, axis=0) for i, n in nodes.items()}
        outermost = {i: matched[i] & ~matched.get(n.parent, np.False_) for i, n in nodes.items()}  # type: ignore[arg-type]
        candidates = {
            i: tables.find(
                n.kind,
                np.where(
                    matched[i][:, None], batch.slots[list(n.slots)].T, np.arange(len(n.slots))
                ),
            )
            for i, n in nodes.items()
        }
        counts = np.array(
            [sum(outermost[i].astype(int) for i in topology.kinds[k]) for k in topology.sizes]
        )
        known = np.array(
            [[pattern.count(k) for k in topology.sizes] for pattern in topology.patterns]
        )
        pattern = np.all(known[:, :, None] == counts, axis=1).argmax(0)

        def put(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(tables.device, non_blocking=True)

        return cls(
            {i: put(c) for i, c in candidates.items()},
            {i: put(o) for i, o in outermost.items()},
            put(pattern),
        )


def joint_losses(posterior: Posterior, truth: Truth) -> tuple[Tensor, Tensor]:
    """[batch] twice: minus the log likelihood of the truth, before and after the second look."""
    topology = posterior.search.tables.topology
    score = posterior.pattern_terms.gather(0, truth.pattern[None])[0]
    for i, candidate in truth.candidates.items():
        own = posterior.search.scores[topology.nodes[i].kind].gather(0, candidate[None])[0]
        score = score + own * truth.outermost[i]
    correction = posterior.correction(torch.stack([truth.candidates[i] for i in topology.roots]))
    corrected = score + correction * (truth.pattern == 0)
    return posterior.first_total.log() - score, posterior.total.log() - corrected


def edge_loss(
    network: Network, encoding: Encoding, votes: Votes, truth: Truth, rng: np.random.Generator
) -> Tensor:
    """[batch]: the paper's cross-entropy, summed over the entries masked at a random step.

    As in the paper, only complete events count.
    """
    tables, topology = encoding.tables, network.topology
    every = graphs.by_kind(truth.candidates, topology)
    steps = graphs.schedule(topology, network.config)
    done = steps[: 0 if network.config.schedule == "one_shot" else rng.integers(len(steps))]
    known = {
        kind: [
            found[i] for i in rng.permutation(len(found))[: sum(n for k, n in done if k == kind)]
        ]
        for kind, found in every.items()
    }
    revealed = graphs.reveal(known, tables) if done else None
    logits = network.edge_logits(encoding, votes, revealed)
    entries = binary_cross_entropy_with_logits(
        logits, graphs.adjacency(every, tables), reduction="none"
    )
    masked = entries if revealed is None else entries * (1 - revealed[0])
    return masked.sum((0, 1)) * (truth.pattern == 0) * tables.tokens / tables.edges


def training_loss(
    network: Network,
    batch: Batch,
    device: torch.device,
    precision: Precision,
    rng: np.random.Generator,
) -> Tensor:
    """Summed over the batch."""
    encoding = network.encode(batch.tensor(device), precision)
    posterior, truth = network.posterior(encoding), Truth.of(batch, encoding.tables)
    terms = posterior.pattern_terms
    boosted = torch.cat([terms[:1] + torch.from_numpy(batch.boost).to(device), terms[1:]])
    first, second = joint_losses(replace(posterior, pattern_terms=boosted), truth)
    loss = (first + second).sum() / 2
    # With the shortlist's hints the edge head has little to learn, so it need not slow every step.
    share, weight = (0.2, 0.3) if network.config.shortlist else (1.0, 1.0)
    if rng.random() < share:
        loss = loss + weight * edge_loss(network, encoding, Votes(posterior), truth, rng).sum()
    return loss
