"""Parse YAML and overrides into a `RawConfig`, and validate it into a typed `Config`."""

from nnfs_cli.config.loading import apply_overrides, dump_config, load_raw_config
from nnfs_cli.config.raw_config import RawConfig
from nnfs_cli.config.sections import Config
from nnfs_cli.utils.validation_errors import Key

__all__ = ["Config", "Key", "RawConfig", "apply_overrides", "dump_config", "load_raw_config"]
