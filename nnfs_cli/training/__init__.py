"""The training loop: data loading, sharding, callbacks and checkpoint state."""
