"""Scoring an evaluation epoch: each patient once, whatever the devices and the sampler did."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from hypersurv.core.errors import InputError, listing, warn
from hypersurv.core.patient import Batch, report_mean
from hypersurv.functional.bss import chance_scores, query_scores
from hypersurv.functional.concordance import concordance_index
from hypersurv.functional.neighbours import nearest
from hypersurv.metrics.whole_set import gather_objects, once_each
from hypersurv.nn.network import HyperSurvNetwork

ARGUMENTS = ("risk", "survival", "edges", "time", "event", "ids", "observer", "reference")
_LOGGED = ("loss", "c_index", "bss", "bss_chance")
Record = dict[str, Tensor]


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


def patient_records(network: HyperSurvNetwork, batch: Batch) -> list[Record]:
    """What scoring needs of each patient, on the CPU."""
    if unknown := [patient.id for patient in batch if patient.time is None]:
        raise InputError(f"Scoring needs outcomes, and these have none: {listing(unknown)}.")
    output = network(batch)
    time, event, cohort = network.inputs.outcomes(batch.patients)
    columns = {"ids": batch.ids, "time": time, "event": event, "cohort": cohort}
    columns |= {"risk": output.risk, "survival": output.survival, "loss": output.terms["loss"]}
    columns = {name: values.cpu() for name, values in columns.items()}
    records = [{name: x[row] for name, x in columns.items()} for row in range(len(batch))]
    rows = [row for row, p in enumerate(batch) if p.patches and p.report is not None]
    if rows and network.inputs.slides:
        observed = network.observe(batch.patients[row] for row in rows).float().cpu()
        for row, observer in zip(rows, observed, strict=True):
            records[row] |= {"observer": observer}
            records[row]["reference"] = report_mean(batch.patients[row]).cpu()
    return records


def score_records(
    own: Sequence[Record], network: HyperSurvNetwork, metrics: Mapping[str, Metric], first: bool
) -> dict[str, float]:
    """The same scores on every process. The ``first`` one computes them."""
    records = [record for part in gather_objects(list(own)) for record in part]
    result: dict[str, float] | Exception = {}
    if first and records:
        try:
            result = _score(records, network, metrics)
        except Exception as error:  # Raised on every process below, so that none is left waiting.
            result = error
    shared = gather_objects(result)[0]
    if isinstance(shared, Exception):
        raise shared
    return dict(shared)


def _columns(records: Sequence[Record]) -> Record:
    names = set.intersection(*(set(record) for record in records)) if records else ()
    return {name: torch.stack([record[name] for record in records]) for name in names}


def _score(
    records: Sequence[Record], network: HyperSurvNetwork, metrics: Mapping[str, Metric]
) -> dict[str, float]:
    padded = _columns(records)
    rows = once_each(padded["ids"], [], [padded["time"], padded["event"]]).tolist()
    everyone = _columns([records[row] for row in rows])
    paired = _columns([records[row] for row in rows if "observer" in records[row]])
    names, within = network.inputs.cohorts, {}
    for index in everyone["cohort"].unique().tolist():
        own = everyone["cohort"] == index
        outcome = (everyone[name][own] for name in ("risk", "time", "event"))
        within[names[index]] = {"c_index": float(concordance_index(*outcome))}
        within[names[index]] |= _bss(paired, index, network)
    scores = {"loss": float(everyone["loss"].mean())}
    for key in _LOGGED[1:]:
        scores[key] = float(torch.tensor([own[key] for own in within.values()]).double().nanmean())
        if len(names) > 1:
            scores |= {f"{key}/{name}": own[key] for name, own in within.items()}
    for name, metric in metrics.items():
        wanted = arguments_of(name, metric)
        columns = paired if {"observer", "reference"} & {*wanted} else everyone
        if columns:
            columns = columns | {"edges": network.inputs.edges}
            scores |= _user_scores(name, metric, {key: columns[key] for key in wanted})
        else:
            scores[name] = math.nan
    return scores


def _bss(paired: Record, cohort: int, network: HyperSurvNetwork) -> dict[str, float]:
    k = network.config.bss_k
    own = paired["cohort"] == cohort if paired else torch.zeros(0)
    if own.sum() <= k:
        if network.inputs.slides and network.inputs.reports:
            warn(f"BSS is NaN: k = {k} needs at least {k + 1} patients with slides and a report.")
        return {"bss": math.nan, "bss_chance": math.nan}
    reference = paired["reference"][own]
    lists = nearest(paired["observer"][own], k), nearest(reference, k), reference, [k]
    return {"bss": float(query_scores(*lists).mean()), "bss_chance": float(chance_scores(*lists))}


def _user_scores(name: str, metric: Metric, columns: Record) -> dict[str, float]:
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
