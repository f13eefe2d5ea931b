"""A model's scores on each split, and its comparison with baselines."""
