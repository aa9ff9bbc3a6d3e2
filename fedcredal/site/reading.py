"""The one reader: any table, checked against a study."""

from itertools import chain
from typing import Any

from fedcredal.errors import InputError
from fedcredal.inputs import arrays, batches
from fedcredal.inputs.names import listed, name_of
from fedcredal.site.people import people_in
from fedcredal.site.person_column import PersonColumn
from fedcredal.site.rows import SiteRows
from fedcredal.study import scoring
from fedcredal.study.study import Study, check_study
from fedcredal.tasks.blocks import checked, mended
from fedcredal.tasks.masks import Masks
from fedcredal.types import Floats


def checked_rows(
    study: Study,
    outputs: Any,
    labels: Any = None,
    *,
    site: str | None = None,
    person: Any = None,
    group: Any = None,
    censored: Any = None,
    private: bool = True,
    matrix: Floats | None = None,
    tolerant: bool = False,
    labelled: bool = True,
    remembered: PersonColumn | None = None,
) -> SiteRows:
    """Arrays or frames as a site's rows. Every error about the data is raised here.

    If nothing `private` is to be made of them, people with several rows need no protection. A
    recheck's rows need not be `labelled`. A `matrix` stands in for the values of the `outputs`.

    If `tolerant`, a few rows of outputs may be invalid, and get the worst score. The site's
    `remembered` answer says which column names people, unless `person` or the frame does.
    """
    check_study(study)
    arrays.check_aligned(outputs, labels, person, group, censored)
    if isinstance(study.task, Masks):
        matrix, labels, *_ = study.task.summarised(outputs, labels)
        outputs = None
    elif matrix is None:
        matrix = scoring.output_matrix(study, outputs)
    labels, person, group, censored = (
        batches.unbatched(column, len(matrix)) for column in (labels, person, group, censored)
    )
    # A prototype's rows are points, among which there is no worst.
    tolerant = tolerant and study.scoring.labelled
    matrix, invalid = mended(study.scoring, matrix) if tolerant else (matrix, None)
    checked(study.scoring, matrix)
    if not len(matrix):
        raise InputError("there are no rows")
    if labelled and study.scoring.labelled and labels is None:
        raise InputError(f"the score {study.score!r} needs each row's label")
    if not study.scoring.labelled and labels is not None:
        raise InputError(f"the score {study.score!r} takes no labels: its rows are the outcomes")
    truth = None if labels is None else scoring.checked_labels(study, outputs, labels, censored)
    if truth is not None and len(truth) != len(matrix):
        raise InputError(f"there are {len(matrix):,} rows of outputs but {len(truth):,} labels")
    check_model(study, outputs=outputs)
    groups = scoring.checked_groups(study, outputs, group, len(matrix))
    if study.unit == "row" and not private:
        return SiteRows(matrix, truth, None, groups)
    taken = [*_names_of(labels, group, censored), *scoring.output_names(study, outputs)]
    people = people_in(study, outputs, person, len(matrix), remembered, taken)
    return SiteRows(
        matrix, truth, people.numbers, groups, people.identifiers, invalid, people.column
    )


def _names_of(*columns: Any) -> list[Any]:
    """The headers that these columns, or frames of them, had in their table."""
    names = [getattr(column, "name", None) for column in columns]
    headers = [header for header in map(arrays.header_of, columns) if header is not None]
    return [*(name for name in names if isinstance(name, str) and name), *chain(*headers)]


def check_model(study: Study, *names: str | None, outputs: Any = None) -> None:
    """Refuse if one of the `names`, or a frame's `model` column, is not the study's model."""
    if study.model is None:
        return
    given = [name for name in names if name is not None]
    if (column := scoring.other_column(study, outputs, "model")) is not None:
        given += arrays.factorize(column, "models", required=False)[0]
    if others := sorted(set(map(name_of, given)) - {name_of(study.model)}):
        raise InputError(
            f"these outputs are from the model {listed(others)}, but the study is for "
            f"{study.model!r}. Its promise does not hold for another model: agree on a new study"
        )
