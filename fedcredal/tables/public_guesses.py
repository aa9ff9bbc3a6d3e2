"""A study's public sizes and ranges, from files that may be published."""

import re
from pathlib import Path

import numpy as np

from fedcredal.conformal.interval_scores import Absolute
from fedcredal.errors import InputError
from fedcredal.inputs.identifiers import spelled
from fedcredal.server.predictor import Predictor
from fedcredal.site.sample import scores_in
from fedcredal.study.study import Study
from fedcredal.study.threshold_guess import prediction_range_of, range_key
from fedcredal.tables.cells import as_text, cell_name, find_columns
from fedcredal.tables.columns import Columns
from fedcredal.tables.reading import read_rows
from fedcredal.tables.table import open_table


def sizes_from(path: Path) -> dict[str, str]:
    """Each site's size, as text, from a table with the columns `site` and `rows`."""
    table, sizes = open_table(path, [["site", "rows"]]), {}
    places = find_columns(table.header, ["site", "rows"])
    if [len(found) for found in places] != [1, 1]:
        raise InputError(f"{path} must have one column named 'site', and one named 'rows'")
    for frame in table.batches():
        sites, rows = (as_text(frame[str(found[0])]) for found in places)
        for site, size in zip(spelled(sites, cell_name), rows, strict=True):
            if site in sizes:
                raise InputError(f"{path} lists site {site!r} twice")
            if "." in size.removesuffix(".0") or "," in size:
                raise InputError(
                    f"{path}: write the size of site {site!r} in digits alone, not {size!r}"
                )
            sizes[site] = size.strip().removesuffix(".0") or "unknown"
    _check_no_total(path, {site: int(size) for site, size in sizes.items() if size.isdecimal()})
    return sizes


def _check_no_total(path: Path, sizes: dict[str, int]) -> None:
    """Refuse a row that is the total of all the others, unless round sizes add up by chance."""
    total = sum(sizes.values())
    for site, size in sizes.items():
        telling = (
            re.search(r"(?i)tota|gesamt|\b(sum|all|overall)\b", site)
            or len(str(size).rstrip("0")) > 2
        )
        if len(sizes) > 2 and 2 * size == total and telling:
            raise InputError(
                f"{path}: the size of {site!r} is the total of other rows. Remove it. If it is a "
                "real site, write it in the study's `sites` afterwards"
            )


def ranges_from(study: Study, path: Path, columns: Columns) -> dict[str, object]:
    """The thresholds' range, from an earlier predictor; or from a table, with the predictions'."""
    if path.suffix.lower() == ".json":
        earlier = Predictor.load(path)
        same = ("score", "shape", "side", "penalty", "free_ranks", "targets")
        if any(getattr(earlier.study, key) != getattr(study, key) for key in same):
            raise InputError(f"{path} is for another score, so its thresholds are in other units")
        return range_key(study, earlier.rule().thresholds)
    rows = read_rows(study, path, columns, private=False).rows
    scores, strata = scores_in(rows.sample(study).values), rows.strata(study)
    parts = [scores[strata == k] for k in range(len(study.strata))]
    pairs = zip(parts, study.strata.levels, strict=True)
    thresholds = [np.quantile(own, 1 - alpha) for own, alpha in pairs if len(own)]
    keys = range_key(study, np.array(thresholds))
    if isinstance(study.scoring, Absolute) and not study.horizon:
        keys["prediction_range"] = prediction_range_of(
            rows.outputs[:, 0], np.asarray(rows.labels, float)
        )
    return keys
