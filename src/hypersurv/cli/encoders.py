"""The commands that turn images and raw reports into features."""

from pathlib import Path
from typing import Any

import click

from hypersurv.cli import options
from hypersurv.core import defaults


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


COMMANDS = [extract, refine]
