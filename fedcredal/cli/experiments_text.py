"""What `demo`, `simulate` and `sweep` print."""

import textwrap
from pathlib import Path

import polars as pl

from fedcredal.cli.printing import say, say_table
from fedcredal.experiments.methods import METHODS, TOO_FEW
from fedcredal.experiments.page import Row, amount, findings, rate
from fedcredal.experiments.runner import SETTING
from fedcredal.experiments.summaries import (
    at,
    by_cell,
    by_site,
    by_stratum,
    leading,
    reference,
    varied,
)
from fedcredal.study.study import Study

_DEMO_COLUMNS = {
    "fcp": ("Pooled", "calibration"),
    "exact-hull": ("Hull,", "not private"),
    "coverage": ("Private hull,", "'coverage'"),
    "superset": ("Private hull,", "'superset'"),
}
_DRAWN_BY = {
    "embedded": "with seeded noise",
    "flower": "run through Flower's simulation",
    "deployment": "run through a Flower deployment",
}
_SURVEYED = (
    " A private survey of 30% of those flights first learns the intervals' shape, at no further "
    "epsilon. Every column below uses that shape, and calibrates on the other 70%."
)
_MOST_LINES = 60


def say_demo(results: pl.DataFrame, study: Study, out: Path, runtime: str) -> None:
    results = at(results, reference(results, study))
    cells = {row["method"]: row for row in by_cell(results).to_dicts()}
    sites = {(row["site"], row["method"]): row for row in by_site(results).to_dicts()}
    names = sorted(study.sites or (), key=lambda site: sites[site, "fcp"]["coverage"])
    regions = "sets of delay bands" if study.classes else "intervals"
    _paragraph(
        f"{len(names)} airlines share one model of arrival delay, but not their flights. They want "
        f"one rule whose {regions} cover {1 - study.alpha:.0%} of flights at EVERY airline. Each "
        f"calibrates on {results['site_rows'][0]:,} flights and releases one small private file "
        f"(epsilon = {study.epsilon:g}), and the server takes their hull."
        + (_SURVEYED if study.prediction_range else "")
    )
    table = [
        [corner, *(f"{lines[k]}  " for lines in _DEMO_COLUMNS.values())]
        for k, corner in enumerate(("", "Coverage, %"))
    ]
    table += [[f"  {n}", *(_covered(sites[n, method]) for method in _DEMO_COLUMNS)] for n in names]
    shown = [cells[method] for method in _DEMO_COLUMNS]
    size, digits = ("Bands in a set", 2) if study.classes else ("Width, minutes", 1)
    table += [
        ["Airlines short", *(f"{cell['sites_short']}  " for cell in shown)],
        [size, *(f"{c['size']:.{digits}f} ± {c['size_margin']:.{digits}f}  " for c in shown)],
    ]
    say_table(table, "<>>>>")
    say()
    _paragraph(
        f"* Short of the target by more than chance explains. Figures are means over "
        f"{shown[0]['repeats']:,} random splits of these flights, with 95% intervals. 'coverage' "
        "holds on average over the privacy noise, and 'superset' whatever noise is drawn."
    )
    say(f"Report:   {out / 'report.html'}")
    say(f"One draw: {out / 'predictor.json'} and releases/, {_DRAWN_BY[runtime]}")


def say_results(results: pl.DataFrame, study: Study, out: Path) -> None:
    summary = by_cell(results)
    for paragraph in findings(summary, study):
        _paragraph(paragraph)
    if study.is_alert and study.groups:
        _say_groups(results, leading(summary, study))
    factors = varied(summary)
    if len(summary) > _MOST_LINES:
        setting, factors = reference(summary, study), []
        summary = at(summary, setting)
        say(f"At {', '.join(f'{key} = {value:g}' for key, value in setting.items() if value)}:")
    headings = ["Worst site  ", study.task.cost_name.capitalize()]
    if study.task.words.share_of:
        headings = [
            f"Worst site's {study.task.words.measure}  ",
            study.task.words.size.capitalize(),
        ]
    if study.is_alert:
        headings = ["Worst site's sensitivity  ", "Flagged", "PPV"]
    table = [["Method", *factors, *headings]]
    for cell in summary.to_dicts():
        values = ["-" if cell[factor] is None else f"{cell[factor]:g}" for factor in factors]
        if cell["repeats"]:
            worst = rate(cell["worst_coverage"], cell["worst_margin"])
            measures = [worst + (" *" if cell["sites_short"] else "  "), amount(cell["size"])]
            if study.is_alert:
                measures[1:] = rate(cell["flagged"]), rate(cell["precision"])
        else:
            verdict, _, reason = cell["note"].partition(": ")
            measures = [f"{verdict}:  ", reason] if verdict == TOO_FEW else [f"{verdict}  "]
        measures += [""] * (len(headings) - len(measures))
        table.append([METHODS[cell["method"]].title, *values, *measures])
    say_table(table, "<" + ">" * (len(table[0]) - 1))
    say()
    key = "PPV is the positive predictive value" if study.is_alert else "Sizes are means over sites"
    _paragraph(
        f"* Short of the target by more than chance explains. {key}. Intervals "
        "are 95%, for means over splits of these rows and the privacy noise. These results are "
        "NOT private."
    )
    say(f"Report: {out / 'report.html'}")


def _say_groups(results: pl.DataFrame, lead: Row) -> None:
    setting = results.filter(pl.col(key).eq_missing(lead[key]) for key in SETTING)
    table = [[METHODS[lead["method"]].title, "Sensitivity", "Flagged", "PPV", "Specificity"]]
    for row in by_stratum(setting).to_dicts():
        rates = (row[name] for name in ("coverage", "flagged", "precision", "specificity"))
        table.append([f"  {row['class']}", *map(rate, rates)])
    say_table(table, "<>>>>")
    say()


def _covered(row: Row) -> str:
    mark = "*" if row["short"] else " "
    return f"{100 * row['coverage']:.1f} ± {100 * row['margin']:.1f} {mark}"


def _paragraph(text: str) -> None:
    say(textwrap.fill(text, 79) + "\n")
