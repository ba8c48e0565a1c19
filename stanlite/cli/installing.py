"""The command that sets stanlite up for CmdStan's clients."""

import json
import shlex
import shutil

import click

from stanlite.cmdstan.installation import install_cmdstan


@click.command("install-cmdstan")
@click.argument("directory", type=click.Path())
def install(directory: str) -> None:
    """Create DIRECTORY as a CmdStan installation for CmdStanPy, cmdstanr and brms.

    They need GNU make, but no C++ compiler. DIRECTORY must be new, or from an earlier call.
    """
    path = str(install_cmdstan(directory))
    click.echo(f"Python:  cmdstanpy.set_cmdstan_path({path!r})")
    click.echo(f"R:       cmdstanr::set_cmdstan_path({json.dumps(path, ensure_ascii=False)})")
    click.echo(f"Shell:   export CMDSTAN={shlex.quote(path)}")
    if not shutil.which("make"):
        click.echo("The clients build models with GNU make, which is not on PATH. Install it.", err=True)
