"""``python -m keenfit`` is the command."""

from keenfit.cli.app import main

main()
