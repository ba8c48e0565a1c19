"""A directory that CmdStan's clients take for an installation, and the programs that it runs."""
