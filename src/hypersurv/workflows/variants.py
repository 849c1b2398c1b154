"""The paper's ablations and sweep: one cross-validation for each variant of a config."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hypersurv.core.config import HyperSurvConfig, resolve_config
from hypersurv.core.errors import InputError
from hypersurv.core.patient import MODALITIES
from hypersurv.studies.survival.comparison import Run, compare_methods
from hypersurv.studies.survival.predictions import BRANCH
from hypersurv.training.hardware import Hardware
from hypersurv.workflows.compare import read_runs, write_comparison
from hypersurv.workflows.cv import Stores, make_plan, run_folds
from hypersurv.workflows.folder import differences, read_record, run_folder

log = logging.getLogger("hypersurv")
Variants = Mapping[str, Mapping[str, Any]]

_NO_CONES = {"fec_weight": 0.0, "tgc_weight": 0.0}
_NO_FUSION = {"layers": 0, "experts": ["skip"]}
ABLATIONS: Variants = {
    "full": {},
    "no TGC": {"tgc_weight": 0.0},
    "no FEC": {"fec_weight": 0.0},
    "no cones": _NO_CONES,
    "no fusion": _NO_FUSION,
    "no fusion or cones": _NO_FUSION | _NO_CONES,
    **{" and ".join(pair): {"modalities": pair} for pair in itertools.combinations(MODALITIES, 2)},
}


def ablate(cohorts: Stores, out: str | Path, **options: Any) -> pd.DataFrame:
    """Cross-validate without each cone loss, without fusion, and on each pair of modalities.

    Each cohort is trained alone, and finished runs in ``out`` are kept. ``options`` are those of
    :func:`cv` that choose the config, the patients, the folds and the hardware, and ``overwrite``.
    The table is that of :func:`compare`, with the same figures for the network alone.
    """
    return _study(cohorts, Path(out), ABLATIONS, **options)


def sweep(
    cohorts: Stores,
    out: str | Path,
    *,
    k_t: Sequence[int] = (8, 16),
    k_p: Sequence[int] = (32, 16, 64),
    **options: Any,
) -> pd.DataFrame:
    """As :func:`ablate`, for each pair of ``k_t`` and ``k_p``. The first pair is the reference."""
    variants = {f"k_t {t} k_p {p}": {"k_t": t, "k_p": p} for t in k_t for p in k_p}
    return _study(cohorts, Path(out), variants, **options)


def _study(
    cohorts: Stores,
    out: Path,
    variants: Variants,
    *,
    config: Any = None,
    settings: Sequence[str] = (),
    hardware: Hardware | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    stores = [cohorts] if isinstance(cohorts, str | Path) else list(cohorts)
    base = resolve_config(config, settings)
    options = {"val_fraction": 0.1} | options | {"folds": options.get("folds") or 5}
    everyone = [make_plan(store, config=base, **options).cohorts[0] for store in stores]
    if len({cohort.name for cohort in everyone}) < len(everyone):
        raise InputError("Two cohorts have the same name. Rename one store.")
    present = [m for m in base.modalities if all(cohort.has(m).any() for cohort in everyone)]
    methods: dict[str, list[Run]] = {}
    recipe = {"command": "variants", "variants": variants}
    with run_folder(out, recipe, overwrite or not differences(read_record(out), recipe)) as top:
        for name, variant in _distinct(base, variants, present).items():
            for store in stores:
                plan = make_plan(store, config=variant, **options)
                path = out / name.replace(" ", "-") / plan.cohorts[0].name
                if overwrite or differences(read_record(path), plan.recipe | {"finished": True}):
                    log.info("%s, %s", name, plan.cohorts[0].name)
                    with run_folder(path, plan.recipe, overwrite) as folder:
                        run_folds(folder, plan, hardware or Hardware(), baselines=False)
                methods.setdefault(name, []).extend(read_runs(path))
        table, alone = compare_methods(methods), compare_methods(methods, f"{BRANCH}network")
        table = table.join(alone.loc[:, "c_index":"difference_high"].add_prefix("network_"))
        write_comparison(top, table)
    return table


def _distinct(
    base: HyperSurvConfig, variants: Variants, present: Sequence[str]
) -> dict[str, HyperSurvConfig]:
    """The variants that differ from those before them, on cohorts with these modalities."""
    configs: dict[str, HyperSurvConfig] = {}
    for name, changes in variants.items():
        if "modalities" in changes:
            kept = [modality for modality in changes["modalities"] if modality in present]
            if len(kept) in (0, len(present)):
                continue
            name, changes = " and ".join(kept), {"modalities": kept}
        if changes.get("layers") == base.layers:
            changes = {key: value for key, value in changes.items() if key not in _NO_FUSION}
        if (config := resolve_config(base.model_dump() | dict(changes))) not in configs.values():
            configs[name] = config
    return configs
