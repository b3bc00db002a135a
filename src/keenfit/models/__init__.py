"""Functions, formulas and shapes, all lowered to graphs; their normalisation; sampling from them."""
