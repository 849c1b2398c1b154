"""Scoring an evaluation epoch: the C-index, BSS and the user's metrics."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from hypersurv.core.errors import InputError, listing, warn
from hypersurv.core.processes import gather_objects
from hypersurv.functional.bss import chance_scores, query_scores
from hypersurv.functional.concordance import concordance_index
from hypersurv.functional.curves import curve_risk
from hypersurv.functional.neighbours import nearest
from hypersurv.network.network import HyperSurvNetwork
from hypersurv.network.objective import survival_loss
from hypersurv.training.evaluation import Evaluation

ARGUMENTS = ("risk", "survival", "edges", "time", "event", "ids", "observer", "reference")
_LOGGED = ("loss", "c_index", "bss", "bss_chance")
Columns = dict[str, Tensor]


def arguments_of(name: str, metric: Metric) -> list[str]:
    """The arguments that a user's metric names in its ``update``."""
    if not isinstance(metric, Metric):
        raise InputError(f"The metric {name!r} must be an instance of a torchmetrics Metric.")
    if name in _LOGGED:
        raise InputError(f"A metric cannot be named {name!r}, which is already logged.")
    declared = inspect.signature(metric.update).parameters.values()
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    unknown = [p.name for p in named if p.name not in ARGUMENTS and p.default is p.empty]
    wanted = [p.name for p in named if p.name in ARGUMENTS]
    if unknown or not wanted:
        raise InputError(
            f"The metric {name!r} asks for {listing(unknown) or 'nothing'} in its update. "
            f"It can ask for: {listing(ARGUMENTS)}."
        )
    return wanted


def checked_metrics(metrics: Mapping[str, Metric] | MetricCollection | None) -> dict[str, Metric]:
    """A user's metrics by name. They see all patients on one process, so they must not sync."""
    checked = {str(name): metric for name, metric in (metrics.items() if metrics else ())}
    for name, metric in checked.items():
        arguments_of(name, metric)
        for part in metric.modules():
            if isinstance(part, Metric):
                part.distributed_available_fn = bool
    return checked


def score_evaluation(
    evaluation: Evaluation, network: HyperSurvNetwork, metrics: Mapping[str, Metric], first: bool
) -> dict[str, float]:
    """The same scores on every process. The ``first`` one computes them."""
    result: dict[str, float] | Exception = {}
    if first:
        try:
            result = _score(evaluation, network, metrics)
        except Exception as error:  # Raised on every process below, so that none is left waiting.
            result = error
    shared = gather_objects(result)[0]
    if isinstance(shared, Exception):
        raise shared
    return dict(shared)


def _score(
    evaluation: Evaluation, network: HyperSurvNetwork, metrics: Mapping[str, Metric]
) -> dict[str, float]:
    hazard, share = network.hazard.on_cpu(), network.network_share
    scores, outcomes, pairs = evaluation.scores, evaluation.outcomes, evaluation.pairs
    survival = hazard.survival(scores, share)
    everyone = outcomes._asdict() | {"ids": evaluation.whole.ids[evaluation.rows]}
    everyone |= {"survival": survival, "risk": curve_risk(survival, hazard.edges)}
    paired = {}
    if pairs and len(pairs.rows):
        paired = {name: values[pairs.rows] for name, values in everyone.items()}
        paired |= {"observer": pairs.observer, "reference": pairs.reference}

    risks = {"c_index": everyone["risk"]}
    losses = survival_loss(network.survival_loss, hazard, scores, outcomes, share)
    found = {"loss": float((losses + evaluation.whole.other_losses[evaluation.rows]).mean())}
    if network.linear.joint is not None:
        found["network_share"] = share
        for name, own in ("network_c_index", 1.0), ("linear_c_index", 0.0):
            risks[name] = curve_risk(hazard.survival(scores, own), hazard.edges)
    found |= _by_cohort(risks, everyone, paired, network)
    for name, metric in metrics.items():
        wanted = arguments_of(name, metric)
        columns = paired if {"observer", "reference"} & {*wanted} else everyone
        if columns:
            columns = columns | {"edges": hazard.edges}
            found |= _user_scores(name, metric, {key: columns[key] for key in wanted})
        else:
            found[name] = math.nan
    return found


def _by_cohort(
    risks: Columns, everyone: Columns, paired: Columns, network: HyperSurvNetwork
) -> dict[str, float]:
    """C-indexes and BSS as means over the cohorts, and each cohort's own if there are several."""
    names, within = [*network.inputs.cohorts, "other"], {}
    for index in everyone["cohort"].unique().tolist():
        own = everyone["cohort"] == index
        outcome = everyone["time"][own], everyone["event"][own]
        found = {key: float(concordance_index(risk[own], *outcome)) for key, risk in risks.items()}
        within[names[index]] = found | _bss(paired, index, network)
    scores = {}
    for key in next(iter(within.values())):
        scores[key] = float(torch.tensor([own[key] for own in within.values()]).double().nanmean())
        if len(network.inputs.cohorts) > 1:
            scores |= {f"{key}/{name}": own[key] for name, own in within.items()}
    return scores


def _bss(paired: Columns, cohort: int, network: HyperSurvNetwork) -> dict[str, float]:
    k = network.config.bss_k
    own = paired["cohort"] == cohort if paired else torch.zeros(0)
    if own.sum() <= k:
        if paired and network.inputs.reports:
            warn(f"BSS is NaN: k = {k} needs at least {k + 1} patients with slides and a report.")
        return {"bss": math.nan, "bss_chance": math.nan}
    reference = paired["reference"][own]
    lists = nearest(paired["observer"][own], k), nearest(reference, k), reference, [k]
    return {"bss": float(query_scores(*lists).mean()), "bss_chance": float(chance_scores(*lists))}


def _user_scores(name: str, metric: Metric, columns: Columns) -> dict[str, float]:
    metric.reset()
    floats = {key: x.float() for key, x in columns.items() if key in ("risk", "survival")}
    metric.update(**{key: x.to(metric.device) for key, x in (columns | floats).items()})
    return _flatten(name, metric.compute())


def _flatten(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping | list | tuple):
        if (value := torch.as_tensor(value)).numel() == 1:
            return {name: float(value)}
        value = list(value)
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {k: v for key, item in items for k, v in _flatten(f"{name}/{key}", item).items()}
