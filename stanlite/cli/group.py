"""The group of subcommands, and how their errors are reported."""

import importlib
from typing import Any

import click

from stanlite.cli.exit_status import INTERRUPTED_STATUS
from stanlite.errors import StanliteError
from stanlite.utils.progress import override_compile_notice
from stanlite.version import __version__

_MODULES = {
    "running": ("sample", "resume"),
    "estimating": ("optimize", "laplace", "variational", "pathfinder", "prior-predict", "calibrate"),
    "reading": ("summary", "diagnose", "plot", "report", "export", "generate-quantities", "predict", "loo"),
    "validating": ("cross-validate",),
    "evidence": ("evidence",),
    "programs": ("check", "format", "compile", "profile"),
    "installing": ("install-cmdstan",),
}


class _LazyCommandGroup(click.Group):
    """Each command's module is imported when it is called."""

    def list_commands(self, context: click.Context) -> list[str]:
        return [name for names in _MODULES.values() for name in names]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        for module in (module for module, names in _MODULES.items() if name in names):
            commands = vars(importlib.import_module(f"stanlite.cli.{module}")).values()
            return next(
                command for command in commands if isinstance(command, click.Command) and command.name == name
            )
        return None

    def invoke(self, context: click.Context) -> Any:
        try:
            with override_compile_notice(True):
                return super().invoke(context)
        except StanliteError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("there is not enough memory") from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            context.exit(INTERRUPTED_STATUS)


@click.group(
    cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="stanlite")
def main() -> None:
    """Compile Stan programs and sample their posteriors."""
