"""The keenfit command: arguments in, exit status out."""
