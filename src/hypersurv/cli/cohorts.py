"""The commands that prepare and describe cohorts."""

import json
from pathlib import Path
from typing import Any

import click

from hypersurv.cli import options
from hypersurv.core import defaults


@click.command()
@click.argument("path", metavar="STORE")
@click.option("--clinical", metavar="FILE", help="A table of patients: CSV, TSV or Excel.")
@click.option("--id", metavar="COLUMN", help="The patients' identifiers.")
@click.option("--time", metavar="COLUMN", help="Time to the event, or to the last follow-up.")
@click.option("--event", metavar="COLUMN", help="1 where the event happened.")
@click.option("--censored", metavar="COLUMN", help="In place of --event: 1 where it did not.")
@options.listed("--event-values", "The column's values that mean an event.")
@click.option("--time-unit", metavar="UNIT", help="days, weeks, months or years.")
@click.option("--outcomes/--no-outcomes", default=True, help="New patients need no outcomes.")
@click.option("--slides", metavar="DIR", help="A folder of patch features, a file for each slide.")
@click.option("--slide-table", metavar="FILE", help="A table from slides to patients.")
@click.option(
    "--slide-encoder", metavar="NAME", help="What made the features, if the files do not say."
)
@click.option(
    "--skip-bad-slides", is_flag=True, help="Leave out, and name, slides that cannot be read."
)
@click.option("--genes", metavar="FILE", help="A table of genes, patients in rows or in columns.")
@click.option(
    "--gene-groups", metavar="FILE", help="A GMT file, or a table with a column for each group."
)
@click.option(
    "--reports", metavar="PATH", help="A table of reports, or a folder of text files or PDFs."
)
@click.option(
    "--text-encoder", default=defaults.TEXT_ENCODER, metavar="MODEL", help="A Hugging Face model."
)
@click.option("--lexicon", metavar="FILE", help="Your own word lists and patterns, as YAML.")
@options.device
@options.overwrite
def build(**given: Any) -> None:
    """Gather a cohort's files into one store."""
    from hypersurv import workflows
    from hypersurv.cli import display

    display.cohort(workflows.build(**given))


@click.command()
@click.argument("path", metavar="STORE")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every left-out name.")
def inspect(path: str, as_json: bool) -> None:
    """Check a store, and show what it holds."""
    from hypersurv import workflows
    from hypersurv.cli import display

    summary = workflows.inspect(path)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        display.cohort(summary)


@click.command()
@click.argument("slides")
@options.out()
@click.option(
    "--encoder",
    default=defaults.SLIDE_ENCODER,
    metavar="MODEL",
    help="A Hugging Face vision model.",
)
@click.option("--tile", default=defaults.TILE, help="A tile's side in pixels.")
@click.option("--magnification", default=defaults.MAGNIFICATION, help="20 is 0.5 microns a pixel.")
@click.option("--mpp", type=float, help="Microns a pixel, for slides that do not state it.")
@click.option("--batch-size", default=32, help="Tiles encoded at once.")
@options.device
def extract(**given: Any) -> None:
    """Turn whole-slide images into patch features, for build --slides."""
    from hypersurv import workflows

    click.echo(f"{given['out']} holds the features of {len(workflows.extract(**given))} slides.")


@click.command()
@click.argument("reports")
@options.out("The table to write.", "FILE.csv")
@click.option("--model", default=defaults.REFINER, help="An instruction-tuned Hugging Face model.")
@click.option("--prompt", metavar="FILE", help="Your own instruction, with {report} for the text.")
@click.option("--max-new-tokens", default=256, help="The longest answer for one part of a report.")
@options.device
def refine(prompt: str | None, **given: Any) -> None:
    """Have a language model extract what bears on survival, for build --reports."""
    from hypersurv import workflows

    text = Path(prompt).read_text(encoding="utf-8-sig", errors="replace") if prompt else None
    table = workflows.refine(prompt=text, **given)
    click.echo(f"{given['out']} holds {len(table)} model-written reports. Read a sample of them.")


COMMANDS = [build, inspect, extract, refine]
