"""The joint method's network: score every candidate, search, and rerank the best assignments."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from pairton_hep.inputs.events import Array
from pairton_hep.inputs.selection import CONTEXT_INPUTS, JET_INPUTS
from pairton_hep.model.assignments import Truth
from pairton_hep.model.combinations import Pairs, Tables
from pairton_hep.model.config import JointConfig
from pairton_hep.model.joint import answers, features
from pairton_hep.model.joint.features import Features
from pairton_hep.model.joint.large_jets import LargeJetHead
from pairton_hep.model.joint.message_passing import Trunk, outer_sum
from pairton_hep.model.joint.posterior import Posterior
from pairton_hep.model.joint.pruning import kept_jets, pruned
from pairton_hep.model.joint.reranking import FirstPass, Reranker
from pairton_hep.model.joint.scores import CandidateHead, PatternHead
from pairton_hep.model.kinematics import Kinematics
from pairton_hep.model.layers import Embedding, Linear, activation, soft_clamp, zeroed
from pairton_hep.model.network import Answer, Network, Request, layers_in
from pairton_hep.model.paper import features as paper_features
from pairton_hep.model.search import search, search_size
from pairton_hep.options import Precision
from pairton_hep.topology import Topology

# Weights are multiplied as they are, not as logarithms. These bounds keep every sum of products
# inside float32's range, and away from its slow subnormal numbers.
_LARGEST_SUM_OF_SCORES = 50.0
_LARGEST_PATTERN_TERM = 10.0


@dataclass(frozen=True)
class Scored:
    """A batch after the network. Its jets are those that pruning kept."""

    posterior: Posterior
    inputs: Tensor
    kinematics: Kinematics
    kept: Tensor | None
    """[jets, batch]: their positions among all selected jets; None if all were kept."""
    jet_logits: Tensor | None
    """[all selected jets, batch]: the log odds that a jet comes from a decay."""

    def to_selected(self, jets: Tensor) -> Tensor:
        """Positions [batch, ...] among the kept jets as positions among all; -1 stays -1."""
        if self.kept is None:
            return jets
        found = self.kept.T.gather(1, jets.clamp(min=0).flatten(1)).view_as(jets)
        return torch.where(jets < 0, jets, found)

    def to_kept(self, slots: Array) -> Array:
        """The reverse, for NumPy arrays [slots, batch]. A pruned jet becomes -1."""
        if self.kept is None:
            return slots
        same = slots[:, None] == self.kept.cpu().numpy()
        return np.where(same.any(1), same.argmax(1), -1)


def _pairs(config: JointConfig) -> Pairs:
    if config.paper_io:
        return "ordered"
    return "distinct" if set(config.operations) == {"exchange"} else "unordered"


class JointNetwork(Network):
    decoder = "joint"
    config: JointConfig

    def __init__(self, config: JointConfig, topology: Topology) -> None:
        super().__init__(config, topology, _pairs(config))
        self.activated = activation(config.activation)
        widths = paper_features if config.paper_io else features
        self.embed_single = nn.Sequential(
            Embedding(widths.JET_FEATURES + self.further_width, config.single),
            nn.Identity(),  # the activation, which `_encode` applies
            Linear(config.single, config.single),
        )
        self.embed_context = None
        if config.context:
            self.embed_context = zeroed(Embedding(features.CONTEXT_FEATURES, config.single, False))
        self.embed_pair = Embedding(widths.PAIR_FEATURES, config.pair, bias=False)
        self.single_to_pair = Linear(config.single, config.pair)
        self.trunk = Trunk(config)
        self.jet_head = zeroed(Linear(config.single, 1)) if config.searched_jets else None
        self.candidate_heads = nn.ModuleDict(
            {kind: CandidateHead(config, topology, kind) for kind in topology.sizes}
        )
        self.pattern_head = PatternHead(config, topology)
        self.second_look = Reranker(config, topology) if config.shortlist else None
        self.large_jet_head = LargeJetHead(topology) if config.large_jets else None

    def searched(self, jets: int) -> int:
        """How many of so many jets are made into candidates."""
        return min(jets, self.config.searched_jets or jets)

    def event_size(self, jets: int) -> int:
        config, tables = self.config, self.tables(self.searched(jets), torch.device("cpu"))
        triangles = 1 if config.operations == ("exchange",) else 2 * tables.tokens
        tokens = jets + tables.first_jet
        trunk = 2 * tokens**2 * config.pair * triangles + 5 * tokens * config.single
        first_pass = 15 * tables.most_candidates + 4 * tables.edges * config.candidate
        reranking = 3 * config.shortlist * len(self.topology.roots) * config.second_look
        return max(trunk, first_pass + max(reranking, 3 * search_size(tables)))

    def features(self, inputs: Tensor, tables: Tables) -> Features:
        jets = inputs[JET_INPUTS]
        if self.config.context:
            b_ratio, _, has_ratios, *_ = inputs[CONTEXT_INPUTS]
            jets = torch.cat([jets[:4], features.tag_strength(jets[4], b_ratio, has_ratios)[None]])
        if self.config.paper_io:
            event = Kinematics.of(jets, tables)
            single, pair = paper_features.jet_features(event), paper_features.pair_features(event)
        else:
            event = Kinematics.of(features.moving_forward(jets), tables)
            single, pair = features.jet_features(event), features.pair_features(event, tables)
        if self.further_width:
            single = torch.cat([single, self.further_features(inputs)])
        return Features(event, single, pair)

    def _encode(self, inputs: Tensor, event: Features, tables: Tables) -> tuple[Tensor, Tensor]:
        """The trunk's representations of jets and of pairs."""
        single = self.embed_single[0](event.single)
        if self.embed_context:
            context = features.context_features(inputs[0], inputs[CONTEXT_INPUTS])
            single = self.embed_context(context, onto=single)
        single = self.embed_single[2](self.activated(single))
        pair = outer_sum(self.single_to_pair(single), tables, onto=self.embed_pair(event.pair))
        return self.trunk(single, self.activated(pair), tables)

    def _first_pass(self, inputs: Tensor, precision: Precision) -> tuple[FirstPass, Scored]:
        """Score every candidate, and search for the shortlist."""
        tables, layers = self.tables_for(inputs), layers_in(precision, inputs.device)
        event, kept, jet_logits = self.features(inputs, tables), None, None
        with layers:
            single, pair = self._encode(inputs, event, tables)
        whole = single.float().mean(0)
        terms = soft_clamp(self.pattern_head(whole, tables), _LARGEST_PATTERN_TERM)

        must_prune = self.searched(tables.jets) < tables.jets
        if self.jet_head and (must_prune or self.training):
            jet_logits = self.jet_head(single[tables.first_jet :].float())[..., 0]
        if jet_logits is not None and must_prune:
            kept = kept_jets(jet_logits.detach(), self.searched(tables.jets))
            fewer = self.tables(len(kept), inputs.device)
            inputs, single, pair = pruned(kept, inputs, single, pair, tables, fewer)
            tables, event, whole = fewer, self.features(inputs, fewer), single.float().mean(0)

        bound = _LARGEST_SUM_OF_SCORES / max(map(len, self.topology.patterns))
        first, scores = FirstPass(event, whole, {}, {}), {}
        for kind in tables.kinds:
            built = features.candidate_features(kind, event.kinematics, first.candidates, tables)
            with layers:
                states = self.candidate_heads[kind](
                    single, pair, first.states, built.features, tables
                )
                score = states.scores()
            first.candidates[kind], first.states[kind] = built, states
            scores[kind] = soft_clamp(score, bound)

        posterior = Posterior(search(scores, tables), terms)
        if tables.allows(final_state := self.topology.patterns[0]):
            shortlist = posterior.search.best(final_state, self.config.shortlist or 1)
            posterior = replace(posterior, shortlist=shortlist)
        return first, Scored(posterior, inputs, event.kinematics, kept, jet_logits)

    def score(self, inputs: Tensor, precision: Precision = "float32") -> Scored:
        first, scored = self._first_pass(inputs, precision)
        if self.second_look is None or scored.posterior.shortlist is None:
            return scored
        corrections = self.second_look(first, scored.posterior, precision)
        return replace(scored, posterior=replace(scored.posterior, corrections=corrections))

    def probability(self, inputs: Tensor, slots: Array) -> Tensor:
        """[batch]: that these jets, [slots, batch], are right; 0 if one is -1 or was pruned."""
        scored = self.score(inputs)
        truth = Truth.of(scored.to_kept(slots), scored.posterior.tables)
        assignment = truth.assignment(scored.posterior.tables)
        return scored.posterior.probability(assignment[:, None])[0] * (truth.pattern == 0)

    def forward(
        self, inputs: Tensor, large_jets: Tensor | None = None, request: Request | None = None
    ) -> Answer:
        request = request or Request()
        scored = self.score(inputs, request.precision)
        if large_jets is not None and self.large_jet_head is not None:
            return answers.partial(
                scored, request, self.large_jet_head(scored, large_jets, request.radius)
            )
        if scored.posterior.shortlist is None:
            return answers.partial(scored, request, None)
        return answers.complete(scored, request)
