"""Runs the `stanlite` command in this process."""

from pathlib import Path

from click.testing import CliRunner

from stanlite.cli.group import main

ROOT = Path(__file__).parents[1]


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
