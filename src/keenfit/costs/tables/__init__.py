"""Templates and workspaces predict their bins from tables of numbers, which one native kernel evaluates."""
