"""The model and batch for the gradient check of a config."""

import numpy as np

from nnfs_cli.config import RawConfig
from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.training.model import Model

BATCH_ROWS = 16


def build_model_and_batch(raw_config: RawConfig) -> tuple[Model, Examples]:
    """Return the untrained model and up to BATCH_ROWS training rows of positive weight."""
    plan = make_plan(raw_config)
    data, weights = plan.data, plan.weights
    rows = np.random.default_rng(plan.config.seed).permutation(data.splits["train"])
    rows = (rows if weights is None else rows[weights[rows] > 0])[:BATCH_ROWS]
    batch = Examples(
        data.inputs[rows], data.rates[rows], None if weights is None else weights[rows]
    )
    return plan.members[0].create_model(data.encoder), batch
