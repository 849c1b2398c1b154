"""The settings of a model and its training."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from hypersurv.core.errors import InputError, listing, suggestion


def _split(value: Any) -> Any:
    return [x.strip() for x in value.split(",") if x.strip()] if isinstance(value, str) else value


Commas = BeforeValidator(_split)
Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]

_PAPER: dict[str, Any] = {
    "dim": 512,
    "layers": 4,
    "heads": 8,
    "attention": "exact",
    "bins": 4,
    "proportional": False,
    "fec_weight": 0.5,
    "tgc_weight": 0.5,
    "unimodal_weight": 0.0,
    "linear_weight": 0.0,
    "lr": 2e-4,
    "weight_decay": 1e-5,
    "lr_decay": 1.0,
    "epochs": 20,
    "batch_size": 1,
    "dropout": 0.25,
    "input_dropout": 0.0,
    "modality_dropout": 0.0,
    "auxiliary": [],
    "train_patches": None,
    "report_tokens": 512,
    "lexical": False,
}


class HyperSurvConfig(BaseModel):
    """Every setting of the model. Unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", validate_assignment=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    model: Literal["hypersurv", "abmil", "snn", "concat", "mcat"] = "hypersurv"
    """HyperSurv, or our version of a rival. Rivals have no experts, cones or linear branch."""
    dim: Count = 32
    """The width of every token."""
    layers: int = Field(default=2, ge=0)
    """Tri-MoME layers. With none, the modalities meet only in the hazard head."""
    experts: Annotated[list[str] | list[list[str]], Commas] = ["trans", "snn", "skip"]
    """The pool of experts, or one pool for each layer."""
    expert_options: dict[str, dict[str, Any]] = {}
    """Keyword arguments for experts, by name."""
    heads: Count = 2
    """Attention heads."""
    attention: Literal["exact", "landmark"] = "landmark"
    """TransFusion's attention: over every token, or in linear time over landmarks."""
    landmarks: Count = 64
    """The most keys that a modality offers to landmark attention."""
    gate_balance: Share = 0.2
    """How fast the gate's centre follows the patients, which balances routing. 0 turns it off."""
    bins: Count = 16
    """Time bins, at quantiles of the training patients' event times."""
    proportional: bool = True
    """One risk score over a baseline hazard, in place of a free logit for each bin."""
    linear_weight: Share = 0.7
    """The linear branch's share of a prediction: 0 is the network alone, and 1 the branch."""

    modalities: Annotated[list[Literal["slides", "genes", "reports"]], Commas] = Field(
        default=["slides", "genes", "reports"], min_length=1
    )
    """The modalities to use, of those that the training patients have."""
    covariates: Annotated[list[str], Commas] = []
    """Clinical columns that the model reads, in training and in prediction."""
    auxiliary: Annotated[list[str], Commas] = ["age", "stage"]
    """Clinical columns that serve as training labels only, where they exist."""
    ungrouped_genes: bool = False
    """Whether the gene columns in no group form one more group."""
    report_tokens: int = Field(default=24, ge=4)
    """The most tokens for a report. Beyond it, neighbouring clauses of one kind are merged."""
    lexical: bool = True
    """Whether to read words and stated facts from the report's text, beside its embeddings."""
    lexicon: str | None = None
    """A YAML file of word lists and patterns, in place of those that the store was built with."""

    alpha: Share = 0.0
    """How much less a censored patient counts in the survival loss."""
    fec_weight: Weight = 0.01
    """γ, the weight of the entailment loss."""
    tgc_weight: Weight = 0.01
    """λ, the weight of the genericity loss."""
    k_t: Count = 8
    """The report tokens that have cones."""
    k_p: Count = 32
    """The patches that the cones should hold."""
    beta: Positive = 0.1
    """The cones' width."""
    unimodal_weight: Weight = 0.5
    """The weight of a survival loss on each modality's own head. With 0 there are none."""
    bss_weight: Weight = 0.0
    """The weight of the smooth BSS loss between each batch's slides and reports."""
    bss_k: Count = 5
    """The neighbours in logged BSS and in its loss."""
    bss_temperature: Positive = 0.1
    """The blur of the smooth BSS loss."""
    loss_weights: dict[str, Weight] = {}
    """The weights of the loss terms that experts add, by name. The default is 1."""

    lr: Positive = 7e-4
    """Adam's learning rate in the first epoch."""
    lr_decay: float = Field(default=0.7, gt=0, le=1)
    """What the learning rate is multiplied by after each epoch."""
    weight_decay: Weight = 1e-3
    """Adam's L2 penalty."""
    dropout: Rate = 0.0
    """Dropout inside the network."""
    input_dropout: Rate = 0.3
    """The share of a patient's input features that is hidden in each step."""
    modality_dropout: Rate = 0.0
    """The chance that a modality is hidden in a step."""
    epochs: Count = 4
    """Epochs in the commands. Your own Trainer has ``max_epochs``."""
    batch_size: Count = 16
    """Patients per step and device in the commands. Your own data module has ``batch_size``."""

    micro_batch: Count = 4096
    """The most patches in one part of a bag."""
    train_patches: Count | None = 4096
    """The patches drawn afresh from a bag for each step, or none for all. Prediction uses all."""
    token_budget: Count = 6144
    """The most tokens, padding included, in memory at once. It does not change the result."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dim % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide dim ({self.dim})")
        if len(self.pools) != self.layers:
            raise ValueError(f"experts has {len(self.pools)} pools for {self.layers} layers")
        for pool in self.pools:
            if not pool or len(set(pool)) < len(pool):
                raise ValueError(f"a pool needs one expert or more, each once, and has {pool}")
        unused = set(self.expert_options).difference(*self.pools)
        if unused and self.layers:
            raise ValueError(f"expert_options names {listing(unused)}, which is not in experts")
        return self

    @property
    def pools(self) -> list[list[str]]:
        """The experts of each layer."""
        shared = [name for name in self.experts if isinstance(name, str)]
        return [pool for pool in self.experts if isinstance(pool, list)] or [shared] * self.layers

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The paper's settings, with MoME's where it is silent. A full study needs a GPU."""
        return cls(**{**_PAPER, **overrides})


ConfigSource = HyperSurvConfig | Mapping[str, Any] | str | Path | None


def resolve_config(source: ConfigSource, settings: Sequence[str] = ()) -> HyperSurvConfig:
    """A config from a YAML file, a mapping or ``"paper"``, changed by ``KEY=VALUE`` settings."""
    values = _read(source)
    for setting in settings:
        key, equals, text = setting.partition("=")
        *parents, last = key.strip().split(".")
        target = values
        for parent in parents:
            target = target.setdefault(parent, {}) if isinstance(target, dict) else target
        if not equals or not isinstance(target, dict):
            raise InputError(f"{setting!r} is not a setting like dim=64.")
        target[last] = _parse(text, f"The setting {setting!r}")
    try:
        return HyperSurvConfig.model_validate(values)
    except ValidationError as error:
        raise InputError(
            f"The config is wrong. {' '.join(map(_explain, error.errors()))}"
        ) from None


def _read(source: ConfigSource) -> dict[str, Any]:
    if isinstance(source, HyperSurvConfig):
        return source.model_dump()
    if source is None or isinstance(source, Mapping):
        return copy.deepcopy(dict(source or {}))
    if source == "paper":
        return HyperSurvConfig.paper().model_dump()
    if not Path(source).is_file():
        raise InputError(f"The config {source} is not a file. Give a YAML file, or 'paper'.")
    values = _parse(Path(source).read_bytes(), str(source)) or {}
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold lines like 'dim: 64'.")
    return values


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not valid YAML: {error}") from error


class _Loader(yaml.SafeLoader):
    """Reads ``1e-3`` as a number, as YAML 1.2 does, for the experts' untyped options."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE]-?\d+$"), None)


def _explain(problem: Any) -> str:
    key = str(problem["loc"][0]) if problem["loc"] else ""
    if problem["type"] == "extra_forbidden":
        return f"There is no key {key!r}. {suggestion(key, HyperSurvConfig.model_fields)}"
    return f"{key}{': ' if key else ''}{problem['msg'].removeprefix('Value error, ')}."
