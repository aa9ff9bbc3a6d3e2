"""What all pages and figures share: templates that escape users' text, and one look."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, FAINT = "#1f2933", "#9aa5b1"
# Okabe and Ito's colours, which stay apart for colour-blind readers; each has its own marker too.
LOOKS: dict[str, dict[str, Any]] = {
    "local": {"color": "#7b8794", "marker": "|"},
    "centralized": {"color": "#a6361c", "marker": "P"},
    "fcp": {"color": "#d55e00", "marker": "X"},
    "fedcp-qq": {"color": "#e69f00", "marker": "v"},
    "exact-hull": {"color": INK, "marker": "."},
    "pps": {"color": "#cc79a7", "marker": "^"},
    "p-coqs": {"color": "#882255", "marker": "<"},
    "superset": {"color": "#0072b2", "marker": "o"},
    "coverage": {"color": "#009e73", "marker": "s"},
    "pooled": {"color": "#56b4e9", "marker": "D"},
}
_SETTINGS: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.axisbelow": True,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 5,
    # Site and class names are text, even with dollar signs in them.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedcredal",
}


def rendered(template: Path, **values: Any) -> str:
    """Fill in a template. It may extend `base.html`, which holds the look of every page."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embedded"] = _embedded
    return environment.get_template(template.name, globals=values).render()


def _embedded(svg: str) -> str:
    """An SVG as an image's address, in which no script can run."""
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


@contextmanager
def canvas(height: float, width: float = 5.2) -> Iterator[tuple[Figure, Axes]]:
    """A figure narrow enough to read on a phone. No global state of matplotlib is changed."""
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure, figure.add_subplot()


def legend(figure: Figure, columns: int = 2) -> None:
    if figure.axes[0].get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=columns, columnspacing=1.2)


def clipped(name: str, length: int = 22) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"


def svg(figure: Figure) -> str:
    """The figure as SVG. Text stays text, so the viewer's fonts supply any glyph."""
    text = io.StringIO()
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
