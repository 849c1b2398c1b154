"""Rewriting checkpoints of earlier formats, so that today's code predicts what they did."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hypersurv.core.presets import RELEASE_0_1
from hypersurv.preprocessing.roster import Fingerprint

_RENAMED = {
    "network.embedding.": "network.model.embedding.",
    "network.body.scorers.": "network.model.pooling.",
    "network.body.": "network.model.",
    "network.head.shift": "network.hazard.shift",
    "network.head.": "network.model.head.",
}
_READ_OUTS = ("network.head.fused", "network.head.unimodal")
_GATED_POOLING = {"abmil", "snn", "concat", "mcat"}


def from_format_1(checkpoint: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Format 1 had its gains in the code, and its linear models and patients among the inputs."""
    record = dict(checkpoint[key])
    seen = record["inputs"]["seen"].cpu()
    record |= _split_inputs(record["inputs"])
    record["config"] = _config(record["config"], record["linear"]["joint"] is not None)
    record["format_version"] = 2
    baselines = record.get("study", {}).get("baselines")
    if baselines:
        baselines = baselines | _split_inputs(baselines["inputs"])
        record["study"] = record["study"] | {"baselines": baselines}

    # Its read-outs always had a column for the auxiliary guess.
    unused = _READ_OUTS if record["linear"]["auxiliary"] is None else ()
    weights = checkpoint["state_dict"]
    state = {_name(name): x[..., :-1] if name in unused else x for name, x in weights.items()}
    state["network.hazard.share"] = torch.tensor(1 - record["config"]["linear_weight"])
    blank = F.pad(seen[:, None], (0, len(Fingerprint._fields) - 1))
    state["network._extra_state"] = F.pad(blank, (0, 1), value=1)
    record["parameter_order"] = [_name(name) for name in weights]
    changed = {key: record, "state_dict": state}
    if "config" in checkpoint.get("hyper_parameters", ()):
        changed["hyper_parameters"] = checkpoint["hyper_parameters"] | {"config": record["config"]}
    return dict(checkpoint) | changed


def reorder_optimizer(
    state: Mapping[str, Any], order: list[str], parameters: Mapping[str, Tensor]
) -> dict[str, Any]:
    """An optimiser's state over all parameters in an earlier ``order``, for today's parameters."""
    earlier = [name for name in order if name in parameters]
    if [len(group["params"]) for group in state["param_groups"]] != [len(earlier)]:
        return dict(state)
    moved = {}
    for place, (name, parameter) in enumerate(parameters.items()):
        if own := state["state"].get(earlier.index(name)):
            moved[place] = {key: _cut(value, parameter) for key, value in own.items()}
    return {**state, "state": moved}


def _cut(value: Any, parameter: Tensor) -> Any:
    if isinstance(value, Tensor) and value.ndim and value.shape != parameter.shape:
        return value[..., : parameter.shape[-1]].clone()
    return value


def _name(name: str) -> str:
    for old, new in _RENAMED.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def _split_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    linear = {"clinical": "clinical", "auxiliary": "teacher", "joint": "joint"}
    rest = {name: x for name, x in inputs.items() if name not in (*linear.values(), "seen")}
    return {"inputs": rest, "linear": {new: inputs[old] for new, old in linear.items()}}


def _config(config: Mapping[str, Any], has_branch: bool) -> dict[str, Any]:
    values = copy.deepcopy(RELEASE_0_1) | dict(config)
    values["linear_priors"] = {name: list(x) for name, x in values["linear_priors"].items()}
    if values["model"] in _GATED_POOLING:
        values["pooling"] = "gated"
    if not has_branch:
        values["linear_weight"] = 0.0
    if not values["unimodal_weight"]:  # The fused read-out was damped only beside the others.
        values |= {"fused_gain": 1.0, "unimodal_gain": 0.0}
    return values
