"""Build the ONNX graph.

The network is exported once for each multiplicity, so that its index tables are constants. A small
graph around these selects and sorts the jets, and sends each event to the copy that fits it.
"""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import loky
import onnx
import onnx.compose
import onnx.parser
import torch
from torch import Tensor, nn

from pairton_hep.common.atomic_files import writing
from pairton_hep.common.errors import PairtonError, option
from pairton_hep.common.parallel import available_cores
from pairton_hep.export.check import check, random_events, tagger_of
from pairton_hep.inputs.selection import SORT_KEYS, is_physical
from pairton_hep.model.network import Network
from pairton_hep.reconstruct import Pairton

FORMAT_VERSION = 1
_OPSET = 18
_IR_VERSION = 8  # all that opset 18 needs; torch's own is too new for ONNX Runtime before 1.18


class _Prepare(nn.Module):
    """From padded tensors to the network's inputs. The cuts are `selection`'s own."""

    def __init__(self, pairton: Pairton, names: list[str], max_jets: int) -> None:
        super().__init__()
        self.topology, self.selection, self.tagger = (
            pairton.topology,
            pairton.selection,
            tagger_of(pairton),
        )
        self.names, self.max_jets = names, max_jets

    def _ratios(self, given: dict[str, Tensor]) -> list[Tensor]:
        if self.tagger is None:
            return [torch.zeros_like(given["pt"])] * 2
        scores = [given[name] for name in self.names if name.startswith("score_")]
        features = self.tagger.features(
            given["pt"], given["eta"], given["mass"], given["btag"], scores, torch.log
        )
        ratios = self.tagger.ratios_of(torch.stack(features, -1), torch.from_numpy)
        return list(
            torch.where(torch.stack(scores).isnan().any(0)[..., None], 0.0, ratios).unbind(-1)
        )

    def forward(self, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The network's inputs, each sorted jet's position in the user's list, and their number."""
        given, topology = dict(zip(self.names, tensors, strict=True)), self.topology
        own = [given[f"input_{name}"] for name in topology.jet_inputs]
        pt, eta, phi, mass, btag = (given[name] for name in SORT_KEYS)
        good = ~self.selection.rejects(pt, eta) & is_physical(pt, eta, phi, mass, btag, *own)
        jets = torch.where(
            good, torch.stack([pt, eta, phi, mass, btag, *self._ratios(given), *own]), 0.0
        )
        jets = nn.functional.pad(jets, (0, self.max_jets))
        order = torch.ones_like(jets[0], dtype=torch.int64).cumsum(1) - 1
        for key in reversed(range(len(SORT_KEYS))):  # ONNX sorts stably, so earlier keys decide
            order = order.gather(1, jets[key].gather(1, order).sort(descending=True).indices)
        order = order[:, : self.max_jets]
        inputs = jets.gather(2, order.expand(len(jets), -1, -1)).mT
        inputs = torch.cat([inputs[:3], inputs[3:4].clamp(min=0), inputs[4:]])
        if topology.leptons:
            leptons = nn.functional.pad(
                given["leptons"].permute(2, 1, 0), (0, 0, 0, 0, 0, len(jets) - 3)
            )
            inputs = torch.cat([leptons, inputs], 1)
        constants = (
            float(self.tagger is not None),
            self.selection.pt_min,
            min(self.selection.eta_max, 1e9),
        )
        context = [torch.full_like(inputs[:1], value) for value in constants]
        per_event = [given[f"input_{name}"].expand_as(inputs[:1]) for name in topology.event_inputs]
        first_own = len(jets) - len(own)
        inputs = torch.cat([inputs[:first_own], *context, inputs[first_own:], *per_event])
        return inputs, order, good.sum(1).clamp(max=self.max_jets)


class _Assign(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
        answer = self.network(inputs)
        return order.gather(1, answer.jets), answer.probabilities


def _graph(
    module: nn.Module,
    example: tuple[Tensor, ...],
    shapes: tuple[Any, ...],
    inputs: list[str],
    outputs: list[str],
) -> onnx.ModelProto:
    module.eval()(*example)  # builds the index tables, so that they are traced as constants
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            example,
            dynamic_shapes=shapes,
            input_names=inputs,
            output_names=outputs,
            opset_version=_OPSET,
            optimize=False,  # it doubles the time, and ONNX Runtime does the same when it loads
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    del model.graph.value_info[:]
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    _fix_casts(model.graph)
    return model


def _fix_casts(graph: onnx.GraphProto) -> None:
    """Name the type in each cast to that of a constant, or ONNX Runtime warns whenever it loads."""
    types = {n.output[0]: n.attribute[0].t.data_type for n in graph.node if n.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "CastLike" and types.get(node.input[1]):
            node.op_type = "Cast"
            node.attribute.append(onnx.helper.make_attribute("to", types[node.input.pop()]))


def _core(pairton: Pairton, example: tuple[Tensor, Tensor]) -> onnx.ModelProto:
    """The network and its decoder, for the example's multiplicity and any number of events."""
    module, free = _Assign(pairton.model.network), torch.export.Dim.DYNAMIC
    return _graph(
        module, example, ({2: free}, {0: free}), ["inputs", "order"], ["chosen", "chance"]
    )


def _dispatch(core: onnx.ModelProto, n: int, tokens: int) -> list[onnx.NodeProto]:
    """Nodes that fill the rows of the events with `n` jets into the results so far."""
    p, index, prob = f"n{n}_", f"index{n - 1}", f"prob{n - 1}"
    graph = onnx.parser.parse_graph(f"""
        dispatch () => () {{
            {p}n = Constant <value_int = {n}> ()
            {p}tokens = Constant <value_ints = [{tokens}]> ()
            {p}mine = Equal (count, {p}n)
            {p}found = NonZero ({p}mine)
            {p}rows = Squeeze ({p}found, zero)
            {p}size = Size ({p}rows)
            {p}any = Cast <to = 9> ({p}size)
            index{n}, prob{n} = If ({p}any) <
                then_branch = run () => (int64[?, ?] {p}new_index, float[?, ?] {p}new_prob) {{
                    {p}cut = Slice (sorted, zero, {p}tokens, one)
                    {p}core_inputs = Gather <axis = 2> ({p}cut, {p}rows)
                    {p}core_order = Gather <axis = 0> (order, {p}rows)
                    {p}at = Transpose ({p}found)
                    {p}new_index = ScatterND ({index}, {p}at, {p}core_chosen)
                    {p}new_prob = ScatterND ({prob}, {p}at, {p}core_chance)
                }},
                else_branch = skip () => (int64[?, ?] {p}old_index, float[?, ?] {p}old_prob) {{
                    {p}old_index = Identity ({index})
                    {p}old_prob = Identity ({prob})
                }}
            >
        }}""")
    branch, inner = (
        graph.node[-1].attribute[0].g,
        onnx.compose.add_prefix_graph(core.graph, f"{p}core_"),
    )
    nodes = [*branch.node[:-2], *inner.node, *branch.node[-2:]]
    del branch.node[:]
    branch.node.extend(nodes)
    branch.initializer.extend(inner.initializer)
    return list(graph.node)


def export_onnx(
    pairton: Pairton,
    path: Path,
    max_jets: int | None = None,
    *,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> int:
    """Write the graph if it agrees with torch; return on how many events it did."""
    network, topology = pairton.model.network, pairton.topology
    slots, max_jets = len(topology.slots), max_jets or network.config.max_jets
    if not slots <= max_jets <= network.config.max_jets:
        raise PairtonError(
            f"{option('max_jets')} must be from {slots} to {network.config.max_jets}"
        )
    _, feed = random_events(pairton, max_jets)
    given = tuple(torch.from_numpy(values[-7:]) for values in feed.values())
    events, jets = torch.export.Dim("events"), torch.export.Dim("jets")
    prepare = _Prepare(pairton, list(feed), max_jets)
    shapes = (tuple({0: events, 1: jets} if t.ndim == 2 else {0: events} for t in given),)
    model = _graph(prepare, given, shapes, list(feed), ["sorted", "order", "count"])

    inputs, order, _ = prepare(*given)
    columns = 1 + len(topology.with_jets)
    start = onnx.parser.parse_graph(f"""
        start () => (int64[events, {slots}] jet_index, float[events, {columns}] probability) {{
            zero = Constant <value_ints = [0]> ()
            one = Constant <value_ints = [1]> ()
            slots = Constant <value_ints = [{slots}]> ()
            columns = Constant <value_ints = [{columns}]> ()
            length = Shape (count)
            index_shape = Concat <axis = 0> (length, slots)
            prob_shape = Concat <axis = 0> (length, columns)
            index{slots - 1} = ConstantOfShape <value = int64[1] {{-1}}> (index_shape)
            prob{slots - 1} = ConstantOfShape <value = float[1] {{0}}> (prob_shape)
            jet_index = Identity (index{max_jets})
            probability = Identity (prob{max_jets})
        }}""")
    model.graph.node.extend(start.node[:-2])
    sizes = range(len(topology.leptons) + slots, len(topology.leptons) + max_jets + 1)
    examples = [(inputs[:, :tokens].contiguous(), order.contiguous()) for tokens in sizes]
    with loky.ProcessPoolExecutor(min(available_cores(), len(sizes))) as pool:
        for done, core in enumerate(pool.map(partial(_core, pairton), examples)):
            model.graph.node.extend(_dispatch(core, slots + done, sizes[done]))
            progress(done + 1, len(sizes))
    model.graph.node.extend(start.node[-2:])
    del model.graph.output[:]
    model.graph.output.extend(start.output)

    description = {
        "format_version": FORMAT_VERSION,
        "model": {"name": pairton.model.name, "sha256": pairton.model.checksum},
        "topology": topology.model_dump(),
        "options": {"decoder": network.decoder, "max_jets": max_jets}
        | pairton.selection.model_dump(),
        "tagger": (tagger := tagger_of(pairton))
        and tagger.model_dump(include={"scores", "btag", "btag_min", "btag_bit"}),
        "slots": topology.slots,
        "probabilities": [node.kind for node in topology.nodes if node.slots] + ["event"],
    }
    onnx.helper.set_model_props(model, {"pairton": json.dumps(description)})
    model.ir_version = _IR_VERSION
    serialised = model.SerializeToString()
    checked = check(serialised, pairton, max_jets)
    with writing(path, overwrite=overwrite) as temporary:
        temporary.write_bytes(serialised)
    return checked
