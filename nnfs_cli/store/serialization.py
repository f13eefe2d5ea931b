"""Convert objects to and from their stored form, using {stored key: attribute name} mappings.

A stored key is part of the file format, and changes only with a migration. An attribute can be
renamed freely.
"""

import functools
import json
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter

from nnfs_cli.calibration.conformal import ConformalIntervals
from nnfs_cli.calibration.scale_model import ScaleModel
from nnfs_cli.data.parsing.units import NumberStyle
from nnfs_cli.data.settings import Dataset
from nnfs_cli.ensemble.duplicate_lookup import DuplicateLookup
from nnfs_cli.ensemble.trend import Trend
from nnfs_cli.metrics.thresholds import ThresholdCurve
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.columns.boolean import BooleanColumn
from nnfs_cli.preprocessing.columns.category import CategoryColumn
from nnfs_cli.preprocessing.columns.exposure import Exposure
from nnfs_cli.preprocessing.columns.fitting import ColumnSummary
from nnfs_cli.preprocessing.columns.image import ImageColumn
from nnfs_cli.preprocessing.columns.mixed import MixedColumn
from nnfs_cli.preprocessing.columns.number import NumberColumn
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase, ValueRange
from nnfs_cli.preprocessing.columns.scaling import Scaler
from nnfs_cli.preprocessing.columns.temporal import CyclicColumn, DateColumn, DurationColumn
from nnfs_cli.preprocessing.columns.text import TextColumn
from nnfs_cli.preprocessing.encoder import Encoder, TableEncoder
from nnfs_cli.preprocessing.image_encoder import ImageEncoder
from nnfs_cli.preprocessing.target_encoding import TargetEncoder
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.preprocessing.tasks.classification import Classification
from nnfs_cli.preprocessing.tasks.multilabel import Multilabel
from nnfs_cli.preprocessing.tasks.regression import Logarithm, Rate, Regression
from nnfs_cli.preprocessing.text.terms import TfidfVectorizer
from nnfs_cli.store.trial import Trial

# Stored key: attribute. A class also has the keys of its base classes.
# fmt: off
STORED_KEYS: dict[type, dict[str, str]] = {
    Encoder: {
        "columns": "columns", "task": "task", "source_names": "source_names", "missing": "missing",
        "weight": "weight_name", "captions": "captions",
    },
    Column: {"name": "name", "slots": "feature_indices", "gap_share": "missing_fraction"},
    NumericColumnBase: {
        "fill": "fill_value", "flags_gaps": "has_missing_flag", "scaler": "scaler",
        "extent": "value_range",
    },
    NumberColumn: {"style": "style"},
    MixedColumn: {"style": "style", "forms": "templates"},
    CyclicColumn: {"periods": "periods"},
    DateColumn: {
        "flags_weekend": "has_weekend_flag", "day_first": "day_first", "last_year": "last_year",
        "zones": "zones",
    },
    DurationColumn: {"minutes_first": "minutes_first", "has_only_pairs": "has_only_pairs"},
    CategoryColumn: {"levels": "levels", "rare": "infrequent_levels", "spellings": "spellings"},
    TextColumn: {
        "terms": "vectorizer", "coefficients": "coefficients", "themes": "svd_components",
        "levels": "levels", "placed": "fold_overrides", "centre": "center", "scale": "scale",
    },
    ImageColumn: {
        "shape": "shape", "scale": "scale", "pixel_scale": "pixel_scale", "usual": "bounds",
    },
    Exposure: {"style": "style", "mean": "mean"},
    TfidfVectorizer: {"known": "term_hashes", "rarity": "idf", "has_runs": "has_char_ngrams"},
    Scaler: {"centre": "center", "scale": "scale", "clips": "is_clipping"},
    ValueRange: {
        "least": "minimum", "most": "maximum", "low_fence": "low_threshold",
        "high_fence": "high_threshold", "small_fence": "log_threshold",
    },
    NumberStyle: {
        "decimal": "decimal", "unit": "unit", "currency": "currency",
        "has_magnitudes": "has_magnitudes", "omits_unit": "omits_unit", "span": "size_range",
        "sentinels": "sentinels", "is_binary": "is_binary",
    },
    Task: {
        "columns": "columns", "missing": "missing", "class_weights": "class_weights",
        "threshold": "threshold",
    },
    Classification: {"classes": "classes"},
    Multilabel: {"spellings": "label_pairs"},
    Regression: {
        "styles": "styles", "centre": "center", "scale": "scale", "spread": "target_std",
        "never_negative": "is_nonnegative",
    },
    Rate: {"power": "power"},
    Trend: {
        "slots": "feature_indices", "low": "low", "high": "high", "slopes": "slopes",
        "centre": "centre", "scale": "scale",
    },
    TargetEncoder: {
        "span": "code_range", "factors": "factors", "keys": "keys", "figures": "encodings",
        "bounds": "bounds", "centre": "center", "scale": "scale",
    },
    ConformalIntervals: {
        "ranks": "ranks", "sizes": "quantiles", "growth": "growth", "near_zero": "zero_threshold",
        "exponent": "exponent", "spread": "scale_model",
    },
    ScaleModel: {
        "targets": "targets", "slots": "feature_indices", "knots": "knots",
        "heights": "knot_values", "effects": "coefficients",
    },
    DuplicateLookup: {"keys": "keys", "own": "model_weights", "remembered": "target_terms"},
    ThresholdCurve: {
        "thresholds": "thresholds", "found": "true_positives", "false_alarms": "false_positives",
        "rows": "row_counts",
    },
    # A model stores only the read options of its dataset.
    Dataset: {
        "header": "header", "separator": "separator", "encoding": "encoding", "missing": "missing",
        "decimal": "decimal", "day_first": "day_first", "sheet": "sheet", "size": "size",
        "channels": "channels",
    },
    ColumnSummary: {"name": "name", "kind": "column_type", "why": "reason"},
    Trial: {
        "number": "number", "values": "values", "status": "status", "scores": "scores",
        "rows": "rows_digest", "seconds": "seconds", "message": "message",
    },
}
# Base class: (discriminator key, {stored tag: subclass}).
STORED_SUBCLASSES: dict[type, tuple[str, dict[str, type]]] = {
    Encoder: ("input_type", {"table": TableEncoder, "image": ImageEncoder}),
    Column: ("kind", {
        "number": NumberColumn, "boolean": BooleanColumn, "date": DateColumn,
        "duration": DurationColumn, "mixed": MixedColumn, "category": CategoryColumn,
        "text": TextColumn, "picture": ImageColumn, "exposure": Exposure,
    }),
    Task: ("name", {
        "classification": Classification, "multilabel": Multilabel, "regression": Regression,
        "rate": Rate, "logarithm": Logarithm,
    }),
}
# fmt: on

_get_annotations = functools.cache(get_type_hints)


@functools.cache
def get_stored_keys(cls: type) -> dict[str, str]:
    """Return the stored key to attribute mapping of `cls` and its bases, which may be empty."""
    tables = (STORED_KEYS.get(base, {}) for base in reversed(cls.__mro__))
    return {key: attribute for table in tables for key, attribute in table.items()}


def serialize(value: Any) -> Any:
    """Convert `value` to dicts, lists, scalars and arrays. Arrays are not copied."""
    if isinstance(value, list | tuple):
        return [serialize(item) for item in value]
    cls: type = type(value)
    if not (keys := get_stored_keys(cls)):
        return value
    stored = {key: serialize(getattr(value, attribute)) for key, attribute in keys.items()}
    for base, (discriminator, subclasses) in STORED_SUBCLASSES.items():
        if isinstance(value, base):
            stored[discriminator] = {subclass: tag for tag, subclass in subclasses.items()}[cls]
    return stored


def deserialize(annotation: Any, stored: Any) -> Any:
    """Invert `serialize` for a value of type `annotation`. A missing key raises KeyError."""
    if not isinstance(stored, dict | list):
        return stored
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType and arguments[1:] == (NoneType,):
        return deserialize(arguments[0], stored)
    if origin is list:
        return [deserialize(arguments[0], item) for item in stored]
    if origin is tuple:
        return tuple(stored)
    if origin or isinstance(stored, list):
        return stored
    if annotation in STORED_SUBCLASSES:
        discriminator, subclasses = STORED_SUBCLASSES[annotation]
        annotation = subclasses[stored[discriminator]]
    annotations, keys = _get_annotations(annotation), get_stored_keys(annotation)
    return annotation(
        **{name: deserialize(annotations[name], stored[key]) for key, name in keys.items()}
    )


def deserialize_validated_record(cls: type, stored: Any) -> Any:
    """Deserialize a flat record from a file without a checksum. Raise ValueError if invalid."""
    keys = get_stored_keys(cls)
    if not (isinstance(stored, dict) and stored.keys() == keys.keys()):
        raise ValueError(f"Expected an object with the keys {list(keys)}, got {stored!r}.")
    fields = {attribute: stored[key] for key, attribute in keys.items()}
    _get_validator(cls).validate_json(json.dumps(fields), strict=True)
    return cls(**fields)  # the validator's result has integer scores converted to floats


_get_validator = functools.cache(TypeAdapter)
