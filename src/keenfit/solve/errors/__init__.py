"""These modules give the errors at a minimum that is not regular, by the one rule that ``rule.py`` states."""
