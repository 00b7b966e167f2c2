"""`python -m volta_py` is the `volta` command."""

from volta_py.cli.main import command

command()
