"""The one network class: a trunk, the heads of both decoders, and the way through them."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

from pairton_hep.model import features, graphs
from pairton_hep.model.config import ModelConfig, Precision
from pairton_hep.model.heads import CandidateHead, EdgeHead, PatternHead
from pairton_hep.model.iterative import decode_greedily
from pairton_hep.model.joint import Posterior, by_descending_pt, descend, search, slot_table
from pairton_hep.model.layers import Embedding, activated, soft_clamp
from pairton_hep.model.pairformer import Pairformer, State, outer_sum
from pairton_hep.model.second_look import FirstLook, SecondLook
from pairton_hep.model.tables import Tables, memoized
from pairton_hep.topology import Topology

Decoder = Literal["joint", "iterative"]

# Weights are multiplied as they are, not as logarithms. These bounds keep every sum of products
# inside float32's range, and away from its slow subnormal numbers.
_LARGEST_SUM_OF_SCORES = 50.0
_LARGEST_PATTERN_TERM = 10.0


@dataclass(frozen=True)
class Encoding:
    """A batch after its first pass through the trunk, with all graphs masked."""

    tables: Tables
    features: features.Features
    embedded: State
    """The trunk's input, which later passes share."""
    state: State
    precision: Precision


@dataclass(frozen=True)
class Votes:
    """The joint decoder's shortlist, as hints for the iterative one."""

    posterior: Posterior

    @cached_property
    def graphs(self) -> Tensor:
        tables = self.posterior.search.tables
        nodes = descend(self.posterior.shortlist, tables)
        return graphs.adjacency(graphs.by_kind(nodes, tables.topology), tables)


def _layers_in(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    """Only learned layers run in this context. Masses and sums of weights need float32."""
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, getattr(torch, precision))


class Network(nn.Module):
    own_mean: Tensor
    own_scale: Tensor

    def __init__(self, config: ModelConfig, topology: Topology) -> None:
        super().__init__()
        self.config, self.topology = config, topology
        own = len(topology.jet_inputs) + len(topology.event_inputs)
        self.register_buffer("own_mean", torch.zeros(own, 1, 1))
        self.register_buffer("own_scale", torch.ones(own, 1, 1))
        pair_features = features.PAPER_PAIR_FEATURES if config.paper_io else features.PAIR_FEATURES
        self.embed_single = nn.Sequential(
            Embedding(features.single_features(topology, config.paper_io), config.single),
            nn.SiLU(),
            nn.Linear(config.single, config.single),
        )
        self.embed_pair = Embedding(pair_features, config.pair, bias=False)
        self.single_to_pair = nn.Linear(config.single, config.pair)
        # A masked entry embeds as zero, so the first pass, which both decoders share, skips this.
        self.embed_graphs = Embedding(2 * len(topology.sizes), config.pair, bias=False)
        self.trunk = Pairformer(config)
        self.candidate_heads = nn.ModuleDict(
            {k: CandidateHead(config, topology, k) for k in topology.sizes}
        )
        self.pattern_head = PatternHead(config, topology)
        self.edge_head = EdgeHead(config, topology)
        self.second_look = SecondLook(config, topology) if config.shortlist else None

    @memoized
    def tables(self, jets: int, device: torch.device) -> Tables:
        return Tables(self.topology, jets, self.config.paper_io, device)

    def encode(self, inputs: Tensor, precision: Precision = "float32") -> Encoding:
        """`inputs` is [columns, tokens, batch], as `selection.Group` has it."""
        tables = self.tables(inputs.shape[1] - len(self.topology.leptons), inputs.device)
        fixed, own = inputs[: features.FIXED_INPUTS], inputs[features.FIXED_INPUTS :]
        own = ((own - self.own_mean) / self.own_scale).clamp(-10, 10)
        event = features.event_features(fixed, own, tables, self.config.paper_io)
        with _layers_in(precision, tables.device):
            single = self.embed_single(event.single)
            onto = outer_sum(self.single_to_pair(single), tables)
            pair = activated(self.embed_pair(event.pair, onto=onto))
            state = self.trunk(single, pair, tables)
        return Encoding(tables, event, (single, pair), state, precision)

    def posterior(self, encoding: Encoding) -> Posterior:
        tables, (single, pair) = encoding.tables, encoding.state
        layers = _layers_in(encoding.precision, tables.device)
        bound = _LARGEST_SUM_OF_SCORES / max(map(len, self.topology.patterns))
        first, scores = FirstLook(encoding.features, single, {}, {}), {}
        for kind, head in self.candidate_heads.items():
            built = features.build_candidates(kind, encoding.features, first.candidates, tables)
            with layers:
                score, first.hidden[kind] = head(single, pair, first.hidden, built.features, tables)
            first.candidates[kind], scores[kind] = built, soft_clamp(score, bound)
        terms = soft_clamp(self.pattern_head(single.float(), tables), _LARGEST_PATTERN_TERM)
        searching = search(scores, tables)
        shortlist = searching.best(self.topology.patterns[0], self.config.shortlist or 1)
        if self.second_look is None:
            return Posterior(searching, terms, shortlist, torch.zeros_like(terms[:1]))
        with layers:
            corrections = self.second_look(first, shortlist, tables)
        return Posterior(searching, terms, shortlist, corrections)

    def edge_logits(
        self, encoding: Encoding, votes: Votes, revealed: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """[graphs, edges, batch], given the result of `graphs.reveal` or nothing."""
        state, hints = encoding.state, None
        if self.config.shortlist:
            hints = graphs.hints(votes.graphs, votes.posterior.shortlist_scores.detach(), revealed)
        with _layers_in(encoding.precision, encoding.tables.device):
            if revealed is not None:
                (visible, value), (single, pair) = revealed, encoding.embedded
                pair = self.embed_graphs(torch.cat([value, visible - value]), onto=pair)
                state = self.trunk(single, pair, encoding.tables)
            return self.edge_head(*state, hints, encoding.tables)

    def forward(
        self, inputs: Tensor, decoder: Decoder = "joint", precision: Precision = "float32"
    ) -> tuple[Tensor, Tensor]:
        """The jet in each slot, [batch, slots], and probabilities, [batch, nodes with jets + 1].

        The last probability is that of the whole assignment.
        """
        encoding = self.encode(inputs, precision)
        tables, posterior = encoding.tables, self.posterior(encoding)
        assignment = (
            posterior.best() if decoder == "joint" else self._iterate(encoding, Votes(posterior))
        )

        assignment = by_descending_pt(assignment, encoding.features.momenta, tables)
        nodes, marginals = descend(assignment, tables), posterior.marginals()
        probabilities = [
            marginals[self.topology.nodes[i].kind].gather(0, c[None])[0] for i, c in nodes.items()
        ]
        probabilities.append(posterior.probability(assignment))
        return slot_table(assignment, tables), torch.stack(probabilities, 1)

    def _iterate(self, encoding: Encoding, votes: Votes) -> Tensor:
        first = self.edge_logits(encoding, votes, None)

        def logits(known: graphs.Known) -> Tensor:
            if self.config.schedule == "one_shot" or not any(known.values()):
                return first
            return self.edge_logits(encoding, votes, graphs.reveal(known, encoding.tables))

        return decode_greedily(logits, graphs.schedule(self.topology, self.config), encoding.tables)
