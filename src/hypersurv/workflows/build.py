"""From files on disk to a cohort store."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hypersurv.core import defaults
from hypersurv.core.errors import InputError, listing, warn
from hypersurv.core.origin import UNKNOWN, same_encoder
from hypersurv.core.progress import track
from hypersurv.data.cohort import Cohort
from hypersurv.data.readers.clinical import Clinical, read_clinical, read_slide_table
from hypersurv.data.readers.extras import check_names, read_extra
from hypersurv.data.readers.gene_groups import group_columns
from hypersurv.data.readers.genes import read_genes
from hypersurv.data.readers.identifiers import Matcher
from hypersurv.data.readers.limits import check_limit
from hypersurv.data.readers.reports import read_reports
from hypersurv.data.readers.slides import check_slides, find_slides, read_slide
from hypersurv.data.store import check_target, writing_store
from hypersurv.text.lexicon import load_lexicon

log = logging.getLogger("hypersurv")
LeftOut = dict[str, dict[str, list[str]]]


def build(
    path: str | Path,
    *,
    clinical: str | Path,
    id: str | None = None,
    time: str | None = None,
    event: str | None = None,
    censored: str | None = None,
    event_values: Collection[str] = (),
    time_unit: str | None = None,
    outcomes: bool = True,
    slides: str | Path | None = None,
    slide_table: str | Path | None = None,
    slide_encoder: str | None = None,
    skip_bad_slides: bool = False,
    genes: str | Path | None = None,
    gene_groups: str | Path | None = None,
    reports: str | Path | None = None,
    text_encoder: str = defaults.TEXT_ENCODER,
    lexicon: str | Path | None = None,
    modalities: Mapping[str, str | Path] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a cohort store, and return what :func:`inspect` says of it.

    The arguments are the flags of ``hypersurv build``. Every file is checked before the reports
    are embedded, and whatever is left out is named in a warning and in the store.
    """
    path = Path(path)
    check_target(path, overwrite)
    if gene_groups and not genes:
        raise InputError("--gene-groups needs --genes.")
    modalities = modalities or {}
    check_names(modalities)
    words = load_lexicon(lexicon)
    table = read_clinical(
        Path(clinical),
        id=id,
        time=time,
        event=event,
        censored=censored,
        time_unit=time_unit,
        event_values=event_values,
        outcomes=outcomes,
    )
    _describe(table, clinical, outcomes)
    left_out: LeftOut = {}
    _leave_out(left_out, "patients", table.unusable)
    aliases = read_slide_table(Path(slide_table)) if slide_table else table.slides
    excluded = [patient for patients in table.unusable.values() for patient in patients]
    matcher = Matcher(list(table.table.index), excluded, aliases)
    outcome_columns = table.columns.names if table.columns else []
    if genes:
        gene_table = read_genes(Path(genes), matcher, outcome_columns, table.outcomes)
        groups = group_columns(list(gene_table.values), Path(gene_groups) if gene_groups else None)
        _leave_out(left_out, "genes", gene_table.left_out)
        if gene_table.from_counts:
            log.info("%s holds read counts, stored as log2 counts per million.", genes)
    extras = {}
    for name, source in modalities.items():
        extras[name] = read_extra(Path(source), matcher, outcome_columns, table.outcomes)
        _leave_out(left_out, name, extras[name].left_out)
    if reports:
        texts, author = _match_reports(Path(reports), matcher, left_out)
    if slides:
        bags, patches, width, stated = _match_slides(
            Path(slides), matcher, skip_bad_slides, left_out
        )
        slide_encoder = _name_encoder(stated, slide_encoder)
    if reports:
        from hypersurv.encoders.text import TextEncoder, embed_reports

        encoder = TextEncoder(text_encoder, device)
        embedded = embed_reports(texts, encoder, words)
        if not embedded:
            raise InputError(f"No report in {reports} holds any words.")
        _leave_out(left_out, "reports", {"no words": [p for p in texts if p not in embedded]})
    with writing_store(path, overwrite) as store:
        unit = table.columns.unit if table.columns else UNKNOWN
        store.clinical(table.table, table.outcomes, unit, outcome_columns)
        if slides:
            read = ((patient, read_slide(file)) for patient, file in track(bags, "Storing slides"))
            store.slides(read, patches, width, slide_encoder or UNKNOWN)
        if genes:
            store.genes(gene_table.values, groups)
            store.manifest["genes_from_counts"] = gene_table.from_counts
        if reports:
            store.reports(embedded, encoder.identity, words.model_dump(mode="json"))
            store.manifest["reports_written_by"] = author
        for name, extra in extras.items():
            store.extra(name, extra.values, extra.columns)
        store.manifest["left_out"] = left_out
    return Cohort(path).summary()


def _describe(table: Clinical, source: object, wanted_outcomes: bool) -> None:
    if (columns := table.columns) is None:
        if wanted_outcomes:
            warn(f"{source} has no outcome that is recognised, so the store serves for prediction "
                 "only. If it has one, name it with --time and --event.")  # fmt: skip
        return
    log.info(
        "%s: %s layout; patient in %r; time in %s (%s); %s in %r.",
        source,
        table.layout,
        table.id_column,
        listing(map(repr, columns.names[:-1])),
        columns.unit,
        "censoring" if columns.flag_means == "censored" else "event",
        columns.event,
    )
    if columns.unit == UNKNOWN:
        warn(f"Nothing states the unit of {columns.time!r}. Give it with --time-unit.")


def _leave_out(record: LeftOut, kind: str, reasons: Mapping[str, list[str]]) -> None:
    for reason, names in reasons.items():
        if names:
            record.setdefault(kind, {})[reason] = names
            warn(f"{kind.capitalize()}: left out {len(names)} ({reason}): {listing(names)}.")


def _match_reports(path: Path, matcher: Matcher, left_out: LeftOut) -> tuple[dict[str, str], str]:
    reports, unread, author = read_reports(path)
    by_file_name = path.is_dir() or bool(author)  # refine keeps the names of the files it read.
    matches = matcher.match([name for name, _ in reports], path, by_prefix=by_file_name)
    _leave_out(left_out, "reports", unread | matches.left_out)
    texts = {}
    for patient, positions in matches.positions.items():
        texts[patient] = "\n\n".join(dict.fromkeys(reports[position][1] for position in positions))
        check_limit(len(texts[patient]), "characters", f"{path}: the report of {patient}")
    return texts, author


def _match_slides(
    folder: Path, matcher: Matcher, skip_bad: bool, left_out: LeftOut
) -> tuple[list[tuple[str, Path]], int, int, str]:
    paths = find_slides(folder)
    try:
        matches = matcher.match([path.stem for path in paths], folder, by_prefix=True)
    except InputError:
        check_slides(paths[:3], skip_bad=True)  # The wrong kind of folder is the likelier cause.
        raise
    bags = [(p, paths[index]) for p in matcher.patients for index in matches.positions.get(p, ())]
    counts, width, encoder = check_slides([path for _, path in bags], skip_bad)
    for patient, positions in matches.positions.items():
        check_limit(
            sum(counts.get(paths[i], 0) for i in positions), "patches", f"Patient {patient}"
        )
    unreadable = [path.name for _, path in bags if path not in counts]
    _leave_out(left_out, "slides", matches.left_out | {"unreadable": unreadable})
    return [bag for bag in bags if bag[1] in counts], sum(counts.values()), width, encoder


def _name_encoder(stated: str, given: str | None) -> str:
    if given and stated != UNKNOWN and not same_encoder(stated, given):
        warn(f"The slide files name the encoder {stated!r}; it is stored as {given!r} as asked.")
    if not given and stated == UNKNOWN:
        warn("The slide files do not name their encoder. Name it with --slide-encoder, so that "
             "features from another can be refused.")  # fmt: skip
    return given or stated
