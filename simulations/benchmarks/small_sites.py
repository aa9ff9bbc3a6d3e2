"""The least site that can answer, and the chance that one of 100 sites spoils a hull."""

from printing import table

import fedcredal as fc
from fedcredal.privacy.tuning import tuned_ladder
from fedcredal.site.admission import least_rows
from fedcredal.study.schemes.scheme import Size

EPSILONS = (0.5, 1, 2, 4, 8)


def risk(study, rows):
    return tuned_ladder(study.scheme.tuning(Size(rows, study.epsilon)))[1].risk


def report():
    def study(guarantee, epsilon, **keys):
        return fc.Study(**{"score": "absolute", "guarantee": guarantee, "epsilon": epsilon} | keys)

    kinds = {
        "regression": {},
        "classes": {"score": "lac", "classes": [0, 1]},
        "regression, `risk = 0.01`": {"risk": 0.01},
    }
    table(
        "Least rows at alpha = 0.1",
        ["study", *(f"ε = {epsilon}" for epsilon in EPSILONS)],
        [
            [
                f"`{guarantee}`, {kind}",
                *(least_rows(study(guarantee, e, **keys).scheme, e) for e in EPSILONS),
            ]
            for guarantee in ("superset", "coverage")
            for kind, keys in kinds.items()
        ],
    )
    sizes = (520, 700, 1000, 2000)
    table(
        "Bound on the chance that any of 100 sites stops above all its scores, epsilon = 1",
        ["guarantee", *(f"{rows:,} rows" for rows in sizes)],
        [
            [
                f"`{name}`",
                *(f"{100 * risk(study(name, 1), n):.0e}" for n in sizes),
            ]
            for name in ("superset", "coverage")
        ],
    )
