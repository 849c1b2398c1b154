"""The ``hypersurv`` command. Each subcommand imports the library only when it runs."""

import logging
import warnings
from typing import Any

import click

from hypersurv.cli import cohorts, download, encoders, models, studies
from hypersurv.core.errors import HyperSurvWarning, InputError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("hypersurv"), logging.StreamHandler()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", HyperSurvWarning)
                warnings.showwarning = lambda text, *_, **__: logger.warning("Warning: %s", text)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        finally:
            logger.removeHandler(handler)
            logger.propagate = True


@click.group(
    "hypersurv",
    cls=_Commands,
    commands=[
        *models.COMMANDS[:1],
        *download.COMMANDS,
        *cohorts.COMMANDS,
        *encoders.COMMANDS,
        *models.COMMANDS[1:],
        *studies.COMMANDS,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(package_name="hypersurv")
def main() -> None:
    """Predict cancer survival from slide features, genes and pathology reports.

    Start with `hypersurv demo`. For research, not for the care of patients.
    """
