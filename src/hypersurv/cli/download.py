"""The command that fetches public cohorts."""

import click

COMMANDS: list[click.Command] = []
