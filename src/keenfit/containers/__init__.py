"""Whatever holds a user's numbers, taken apart into values, mask, index, unit and uncertainty."""
