"""The paper's model: embed the event and its visible edges, run the pairformer, predict edges."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pairton_hep.inputs.selection import JET_INPUTS
from pairton_hep.model.assignments import by_descending_pt, descend, slot_table
from pairton_hep.model.combinations import Tables
from pairton_hep.model.config import PaperConfig
from pairton_hep.model.kinematics import Kinematics
from pairton_hep.model.layers import Embedding, Linear, RMSNorm, identity, zeroed
from pairton_hep.model.network import Answer, Network, Request, layers_in
from pairton_hep.model.paper import calibration, features
from pairton_hep.model.paper.decoder import decode_greedily
from pairton_hep.model.paper.graphs import Known, MaskedGraphs, reconstruction_steps, reveal
from pairton_hep.model.paper.pairformer import PairformerBlock
from pairton_hep.model.search import search_size
from pairton_hep.options import Precision
from pairton_hep.topology import Topology

_CERTAIN = 8.0  # the logit of a visible edge, which the network is not trained to predict


@dataclass(frozen=True)
class Embedded:
    """A batch as the pairformer takes it, but for its graphs. All passes share this."""

    tables: Tables
    kinematics: Kinematics
    s: Tensor
    z: Tensor
    precision: Precision


@dataclass(frozen=True)
class Decoded:
    assignment: Tensor
    """[roots, batch]: the candidates of the final state, the harder first."""
    chosen: Known
    """All resonances, in the order in which they were chosen."""
    logits: list[Tensor]
    """Of each step; [graphs, tokens, tokens, batch]."""


def _perceptron(features: int, hidden: int, width: int) -> nn.Sequential:
    return nn.Sequential(Embedding(features, hidden), nn.SiLU(), Linear(hidden, width))


class EdgeHead(nn.Module):
    """The logits L of every graph, from an outer sum of the single representations."""

    def __init__(self, config: PaperConfig, graphs: int) -> None:
        super().__init__()
        self.norm = RMSNorm(config.single)
        self.project = Linear(config.single, config.single)
        self.self_loop = nn.Parameter(torch.zeros(config.single))
        self.hidden = nn.Sequential(nn.SiLU(), Linear(config.single, config.pair), nn.SiLU())
        self.out = zeroed(Linear(config.pair, graphs))

    def forward(self, s: Tensor) -> Tensor:
        """[graphs, tokens, tokens, batch]"""
        s = self.project(self.norm(s))
        diagonal = identity(s)[..., None, None]
        outer_sum = s[:, None] + s[None, :] + diagonal * self.self_loop
        return self.out(self.hidden(outer_sum)).movedim(-1, 0).float()


class PaperNetwork(Network):
    decoder = "iterative"
    config: PaperConfig

    def __init__(self, config: PaperConfig, topology: Topology) -> None:
        super().__init__(config, topology, "ordered")
        graphs, jet_features = len(topology.sizes), features.JET_FEATURES + self.further_width
        self.embed_single = _perceptron(jet_features, config.single, config.single)
        self.embed_pair = _perceptron(features.PAIR_FEATURES, config.pair, config.pair)
        self.single_to_pair = Linear(config.single, 2 * config.pair, bias=False)
        # One vector for an edge and one for no edge, in each graph. A masked entry adds nothing.
        self.embed_graphs = Embedding(2 * graphs, config.pair, bias=False)
        self.blocks = nn.ModuleList(PairformerBlock(config) for _ in range(config.blocks))
        self.edge_head = EdgeHead(config, graphs)
        self.calibration = calibration.Calibration(topology)
        self.steps = reconstruction_steps(topology, stepwise=config.schedule == "stepwise")

    def event_size(self, jets: int) -> int:
        tables = self.tables(jets, torch.device("cpu"))
        return max(12 * tables.tokens**2 * self.config.pair, 3 * search_size(tables))

    def embed(self, inputs: Tensor, precision: Precision = "float32") -> Embedded:
        tables = self.tables_for(inputs)
        event = Kinematics.of(inputs[JET_INPUTS], tables)
        jets = torch.cat([features.jet_features(event), self.further_features(inputs)])
        pairs = features.pair_features(event).unflatten(1, (tables.tokens, tables.tokens))
        with layers_in(precision, tables.device):
            s = self.embed_single(jets)
            as_row, as_column = self.single_to_pair(s).chunk(2, -1)
            z = self.embed_pair(pairs) + as_row[:, None] + as_column[None, :]
        return Embedded(tables, event, s.float(), z.float(), precision)

    def edge_logits(self, event: Embedded, graphs: MaskedGraphs) -> Tensor:
        """One pass through the pairformer: [graphs, tokens, tokens, batch]."""
        edge, no_edge = graphs.adjacency, graphs.visible - graphs.adjacency
        with layers_in(event.precision, event.tables.device):
            s, z = event.s, event.z + self.embed_graphs(torch.cat([edge, no_edge]))
            for block in self.blocks:
                s, z = block(s, z)
            return self.edge_head(s)

    def decode(self, event: Embedded) -> Decoded:
        passes: list[Tensor] = []

        def predict(known: Known) -> Tensor:
            if passes and self.config.schedule == "one_shot":
                passes.append(passes[0])
            else:
                graphs = reveal(known, event.tables, event.s.shape[1])
                certain = _CERTAIN * (2 * graphs.adjacency - 1)
                passes.append(
                    torch.where(graphs.visible > 0, certain, self.edge_logits(event, graphs))
                )
            return passes[-1]

        assignment, chosen = decode_greedily(predict, self.steps, event.tables)
        assignment = by_descending_pt(assignment, event.kinematics.momenta, event.tables)
        return Decoded(assignment, chosen, passes)

    def calibration_features(self, event: Embedded, decoded: Decoded) -> tuple[Tensor, Tensor]:
        """The inputs of `calibration.Calibration`."""
        tables, resonances = event.tables, []
        for position, candidate in descend(decoded.assignment, tables).items():
            kind = self.topology.nodes[position].kind
            graph = list(self.topology.sizes).index(kind)
            steps = [number for number, step in enumerate(self.steps) for k in step if k == kind]
            choices = torch.stack(decoded.chosen[kind]) == candidate
            when_chosen = torch.stack([decoded.logits[step][graph] for step in steps])
            resonances.append(
                calibration.resonance_features(
                    tables.membership(kind)[candidate].T,
                    self.topology.resonances[kind].mass,
                    decoded.logits[0][graph],
                    (when_chosen * choices[:, None, None]).sum(0),
                    event.kinematics,
                )
            )
        return torch.stack(resonances), calibration.event_features(event.kinematics, tables)

    def forward(
        self, inputs: Tensor, large_jets: Tensor | None = None, request: Request | None = None
    ) -> Answer:
        event = self.embed(inputs, (request or Request()).precision)
        decoded = self.decode(event)
        probabilities = self.calibration(*self.calibration_features(event, decoded)).exp()
        return Answer(slot_table(decoded.assignment, event.tables), probabilities)
