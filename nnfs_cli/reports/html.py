"""Render report.html, a self-contained page with inline figures and styles."""

import base64
import re
from typing import NamedTuple

import jinja2

from nnfs_cli import __version__
from nnfs_cli.reports.text import TextTable, escape_controls

IMPORTANCE_FILE, DEPENDENCE_FILE = "importance.png", "dependence.png"
ATTRIBUTIONS_FILE = "reasons.png"

# Captions by file name, which also describe the figures for screen readers.
CAPTIONS = {
    "predictions.png": "A perfect model puts every dot on the dashed lines. A pattern in the "
    "residuals indicates systematic error.",
    "forecast.png": "A persistent offset between the lines indicates drift that the model missed.",
    "fit.png": "The prediction at each value of the single input column.",
    "regions.png": "The predicted class at each point. Paler colours mean lower probability.",
    "confusion.png": "Correct predictions lie on the diagonal.",
    "roc.png": "True positive rate against false positive rate, over all thresholds.",
    "precision_recall.png": "Precision against recall, over all thresholds.",
    "thresholds.png": "A higher threshold predicts fewer positives, usually with higher precision.",
    "reliability.png": "On the dashed line, predicted probability equals observed frequency.",
    "importance.png": "The increase in loss when each column is permuted. "
    "Grey bars are not significantly above zero.",
    "dependence.png": "The mean prediction as a function of each of the most important columns.",
    "reasons.png": "Each dot is one row's SHAP value for that column. "
    "Grey dots are missing or unordered values.",
    "mistakes.png": "The highest-loss errors, as input to the network. Check for label errors.",
    "filters.png": "The weights of each filter or unit of the first layer.",
    "loss.png": "If validation loss rises while training loss falls, the network is overfitting.",
    "accuracy.png": "The score after each epoch. Higher is better.",
    "network.png": "Blue layers have weights. A longer bar has more outputs.",
    "weights.png": "Each layer's weights, at initialization and after training.",
    "activations.png": "A dead unit is saturated on every sampled row, so it has stopped learning.",
    "gradients.png": "Vanishing gradients leave the first layers untrained.",
}
AGGREGATED_CAPTIONS = {
    "predictions.png": "A perfect model puts every group's mean on the dashed line. With --keep "
    "for the target, this figure shows single rows.",
    "reasons.png": "Each dot is the mean SHAP value of 3 to 5 rows with adjacent values. "
    "Grey dots are missing or unordered values.",
}


class EmbeddedFigure(NamedTuple):
    name: str
    content: bytes  # PNG or SVG
    is_aggregated: bool = False  # if True, drawn from group means, not rows

    @property
    def caption(self) -> str:
        return (AGGREGATED_CAPTIONS if self.is_aggregated else CAPTIONS)[self.name]

    @property
    def data_uri(self) -> str:
        subtype = "svg+xml" if self.content.startswith(b"<?xml") else "png"
        return f"data:image/{subtype};base64,{base64.b64encode(self.content).decode()}"

    @property
    def is_wide(self) -> bool:
        """Whether the image spans the page width. A PNG stores its width in bytes 16 to 20."""
        if points := re.match(rb'(?s)<\?xml.*? width="([\d.]+)pt"', self.content):
            return float(points[1]) > 554  # 1000 pixels at 130 dpi
        return int.from_bytes(self.content[16:20]) > 1000


class OmittedFigure(NamedTuple):
    file_name: str
    keep_options: str  # the options of `nnet plot` that would embed the figure


class Section(NamedTuple):
    title: str
    tables: list[TextTable]
    figures: list[EmbeddedFigure | OmittedFigure]

    @property
    def embedded_figures(self) -> list[EmbeddedFigure]:
        return [figure for figure in self.figures if isinstance(figure, EmbeddedFigure)]

    @property
    def omitted_figures(self) -> list[OmittedFigure]:
        return [figure for figure in self.figures if isinstance(figure, OmittedFigure)]


def render_html(
    title: str,
    warnings: list[tuple[str, str]],
    comparison: str,
    description: str,
    sections: list[Section],
    config: str,
) -> str:
    """Return the HTML page. `warnings` are (label, message) pairs."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nnfs_cli.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["escape_controls"] = escape_controls
    return environment.get_template("report.html.jinja").render(
        title=title,
        warnings=warnings,
        comparison=comparison,
        description=description,
        sections=[section for section in sections if section.tables or section.figures],
        config=config,
        version=__version__,
    )
