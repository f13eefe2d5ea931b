"""Persistence of run directories, model files, checkpoints and predictions, without pickle."""

from nnfs_cli.store.model import load
from nnfs_cli.store.run_directory import RunDirectory

__all__ = ["RunDirectory", "load"]
