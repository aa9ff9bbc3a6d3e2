"""Everything public about a study, agreed before anyone looks at data, and its file."""

import json
import re
import textwrap
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from fedcredal.conformal.interval_scores import Shape
from fedcredal.conformal.score import Score
from fedcredal.data.files import PathLike, read_toml, write_text
from fedcredal.data.names import name_of
from fedcredal.data.values import Name, Value, digest, explained
from fedcredal.errors import InputError
from fedcredal.stored.migrations import SPELLED_KEYS, as_first_spelled
from fedcredal.study import keys as kinds
from fedcredal.study.assembly import SCORES, Assembly, assembled, score_defaults
from fedcredal.study.keys import Variable
from fedcredal.study.roster import EVERYONE, Roster
from fedcredal.study.schemes.scheme import Guarantee, Scheme
from fedcredal.study.tasks.strata import Strata
from fedcredal.study.tasks.task import Task

MOST_BYTES = 4_000_000
_USUAL = {"contour": "pvalue", "outputs": "probabilities"}
_HEADING = "# Everything here is public. Every site must use the same settings.\n"
_TABLES = ("shape", "site_epsilon", "sites", "pools", "keepers")
_EXAMPLES = {
    "name": 'name = "round 1"',
    "model": 'model = "risk model 2.1"',
    "sites": '[sites]\nnorth = 1200\nsouth = "unknown"',
}


class Study(Value):
    """The public settings that all sites share. The same keys make a `study.toml`.

    Parameters
    ----------
    {keys}

    Examples
    --------
    >>> study = Study(score="lac", classes=["flu", "cold"], epsilon=1)
    >>> study.guarantee, study.replace(guarantee="coverage").guarantee
    ('superset', 'coverage')
    """

    name: Variable[Name | None] = None
    """Any text. A site answers a study once, so asking the same rows again takes a new name."""
    model: Name | None = None
    """Which model, and which version, every site must use."""
    score: kinds.ScoreName
    """How strange a label is, given the model's outputs: {scores}, or for a function of your own
    `custom:NAME` or `loss:NAME`."""
    classes: kinds.Classes | None = None
    """The labels, in the order of the model's columns."""
    outputs: Literal["probabilities", "logits"] | None = None
    """`logits` if the model gives logits, or any log-weights, in place of probabilities."""
    targets: kinds.Targets | None = None
    """For `absolute`: several targets to cover at once, each with the public scale of its errors,
    as in `{ mon = 1.0, tue = 1.3 }`."""
    horizon: kinds.Magnitude | None = None
    """For times that may be `censored`: intervals are cut here, and cover min(time, horizon)."""
    axes: kinds.Axes | None = None
    """For masks: how many axes one case has, such as 2 for images. An axis before those is a batch,
    or a channel of size 1. Batches and cases of three or more axes need it."""
    ignore_label: kinds.UnknownMark | None = None
    """For `recall`: the label that marks a pixel or a tag as unknown, such as 255, -100 or `nan`.
    It is neither found nor missed."""
    alpha: Variable[kinds.MissRate] = 0.1
    """The miss rate: 0.1 asks for 90% coverage, or with `precision` for 90% right answers."""
    private: bool = True
    """If false, sites release exact scores."""
    epsilon: Variable[kinds.Epsilon | None] = None
    """The privacy loss at each site, from 0.001. Less is more private, and needs more rows."""
    delta: Variable[Annotated[float, Field(ge=0, lt=1)]] = 1e-6
    """The chance that the privacy bound fails. Only `superset` spends it."""
    guarantee: Variable[Guarantee] = "superset"
    """`superset` covers at every site whatever noise is drawn. `coverage` does so on average over
    the noise: it is tighter, and needs fewer rows. `pooled` covers all sites' rows together, and no
    single site."""
    confidence: Variable[Annotated[float, Field(ge=0.5, le=0.999999)] | None] = None
    """With this probability over the rows and the noise, all members are covered at once, in every
    listed class and group. With `precision` it is 0.9 by default."""
    levels: Variable[Annotated[tuple[kinds.MissRate, ...], Field(max_length=100)] | None] = None
    """The miss rates that a predictor can answer, up to 100 (10 with `per_class` or `groups`).
    `alpha` is always added. By default they are chosen from each site's size."""
    risk: Variable[Annotated[float, Field(ge=1e-12, le=0.5)]] = 1e-5
    """The accepted chance that a member's noise makes the region useless. Raising it lets smaller
    sites answer. It affects neither privacy nor coverage."""
    unit: Literal["row", "person"] = "row"
    """What privacy protects: one `row`, or all the rows of a `person`."""
    per_class: Variable[kinds.PerClass] = False
    """A miss rate for each class that needs its own promise: `{ positive = 0.1 }` asks for a
    sensitivity of 90%. `true` promises every class at `alpha`. With `precision`, it is the share of
    each answer that may be wrong."""
    class_shares: Variable[kinds.Shares | None] = None
    """A public guess of each promised class's share of the rows, or with `unit = "person"` of the
    people who have it. A wrong one costs only width."""
    groups: kinds.Groups | None = None
    """Values of the column `group` that are each covered, with a threshold of their own. With
    `per_class`, each listed class is covered within each group."""
    group_shares: Variable[kinds.Shares | None] = None
    """The same guess for `groups`."""
    labelled_share: Variable[kinds.Share | None] = None
    """For `recall`: the same guess for the cases that have any true label, 0.75 by default."""
    threshold_range: Variable[kinds.Range | None] = None
    """A public guess `[low, high]` of the threshold, which makes pools tighter. For `absolute` it
    is about 1 to 5 times the model's mean error. A wrong one costs only width."""
    cutoff_range: Variable[kinds.RiskRange | None] = None
    """For an alert, in place of `threshold_range`: a public guess `[low, high]` of the risk from
    which a row is flagged. Only pools use it. A wrong one only flags more rows. It needs the score
    `lac` or `nll`."""
    label_range: kinds.OpenRange | None = None
    """`[low, high]` that holds every label, such as `[0, inf]`. Intervals are cut to it."""
    side: Variable[Literal["upper", "lower"] | None] = None
    """Gives only an `upper` or a `lower` bound."""
    prediction_range: Variable[kinds.Range | None] = None
    """`[low, high]` in which most predictions fall. A survey needs it."""
    shape: Variable[Shape | None] = None
    """For `absolute`: the intervals' `centre`, and their reach `below` and `above` it, at a few
    values of the `prediction`. `refine` writes it."""
    penalty: Variable[Annotated[float, Field(gt=0, le=10)] | None] = None
    """What each further rank adds to a score that counts ranks. Each has a default of its own."""
    free_ranks: Variable[Annotated[int, Field(ge=0, le=100_000)] | None] = None
    """For `raps`: the ranks that cost no penalty, 1 by default."""
    contour: Variable[Literal["pvalue", "evalue"] | None] = None
    """`evalue` releases a sum of losses in place of thresholds."""
    cap: Variable[kinds.Magnitude | None] = None
    """For e-values: losses are clipped here."""
    mean_loss: Variable[kinds.Magnitude | None] = None
    """For e-values: a public guess of the mean loss at the hardest site."""
    features: kinds.Features | None = None
    """For `prototype`: the outcome's columns."""
    radius: kinds.Magnitude | None = None
    """For `prototype`: points are projected onto the ball of this radius around the origin."""
    embedding: Name | None = None
    """For `prototype`: the name of your own function from outcomes to points."""
    dimension: Annotated[int, Field(ge=1, le=kinds.MOST_FEATURES)] | None = None
    """For `prototype`: how many numbers the `embedding` gives a row."""
    surveyed: Variable[tuple[Name, ...] | None] = None
    """The sites whose surveys gave the `shape`. `refine` writes it."""
    site_epsilon: Variable[dict[Name, kinds.Epsilon] | None] = None
    """Another `epsilon` for the sites that it names."""
    sites: Variable[kinds.Sites | None] = None
    """Who takes part: names, or a table of public sizes (`"unknown"` where there is none). With
    sizes, no site spends on a study that another cannot answer. By default anyone may."""
    pools: Variable[kinds.Pools | None] = None
    """Named lists of small sites. A pool's rows are covered together, and its sites are not covered
    singly."""
    keepers: kinds.Keepers | None = None
    """The names and public keys of 2 to 5 parties that add a pool's noise once, for all its sites.
    If all of them collude, they can see each pooled site's exact counts."""

    model_config = Value.model_config | {"use_attribute_docstrings": True}
    _as_typed: dict[str, Any] = PrivateAttr(default_factory=dict)
    _received: bool = PrivateAttr(default=False)

    def __init__(self, *, _received: bool = False, **keys: Any) -> None:
        with explained("invalid study"):
            super().__init__(**keys)
        self._as_typed = {key: keys[key] for key in SPELLED_KEYS if keys.get(key) is not None}
        self._received = _received
        if not _received:
            self.check_shares_are_used()

    def check_shares_are_used(self) -> None:
        """Refuse shares that nothing uses. A file with them opens, but cannot be answered."""
        for shares, needs in (("class_shares", "per_class"), ("group_shares", "groups")):
            if getattr(self, shares) and not getattr(self, needs):
                raise InputError(
                    f"a study with no `{needs}` takes no `{shares}`. Set `{needs}` to give each a "
                    "promise of its own, or leave the shares out"
                )

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, keys: Any) -> Any:
        defaults = score_defaults(keys.get("score"))
        keys = keys | {key: value for key, value in defaults.items() if keys.get(key) is None}
        # A default that is spelled out, or a table that is empty, is the same study.
        unset = [key for key in ("pools", "site_epsilon", "surveyed") if not keys.get(key)]
        unset += [key for key, usual in _USUAL.items() if str(keys.get(key)) == usual]
        return keys | dict.fromkeys(unset)

    @field_validator("levels")
    @classmethod
    def _holding_alpha(cls, levels: tuple[float, ...] | None, info: Any) -> Any:
        return None if levels is None else tuple(sorted({*levels, info.data.get("alpha", 0.1)}))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _ = self.assembly, self.roster
        return self

    @cached_property
    def assembly(self) -> Assembly:
        keys = {key: getattr(self, key) for key in type(self).model_fields}
        return assembled({key: value for key, value in keys.items() if value is not None})

    @cached_property
    def roster(self) -> Roster:
        sites, pools, open_pool = self.sites or {}, self.pools or {}, None
        if self.guarantee == "pooled":
            if pools:
                raise InputError(
                    'guarantee = "pooled" is one pool of everyone, and takes no `pools`'
                )
            pools, open_pool = {EVERYONE: tuple(sites)}, EVERYONE
        epsilon = self.epsilon if self.private else None
        keepers = tuple(sorted((self.keepers or {}).values())) if self.private else ()
        return Roster(sites, pools, self.site_epsilon or {}, epsilon, open_pool, keepers)

    @property
    def task(self) -> Task:
        """The kind of prediction, without any function of the user's own."""
        return self.assembly.task

    @property
    def scoring(self) -> Score:
        return self.task.score

    @property
    def strata(self) -> Strata:
        return self.task.strata

    @property
    def is_alert(self) -> bool:
        """Whether it flags rows: `per_class` lists some of the classes, and not all."""
        return self.task.flagged_classes is not None

    @property
    def has_cutoffs(self) -> bool:
        """Whether it is an alert whose rule is a cut-off on each listed class's risk."""
        return self.is_alert and getattr(self.scoring, "by_own_probability", False)

    @property
    def scheme(self) -> Scheme:
        return self.assembly.scheme

    def scheme_at(self, site: str) -> Scheme:
        return (self.roster.pool_of(site) and self.assembly.pool_scheme) or self.scheme

    def task_with(self, scorer: Any) -> Task:
        """The task with the user's `scorer`, which a custom score or an embedding needs."""
        if self.scoring.needs_scorer == (scorer is not None):
            score: Any = self.scoring
            return replace(self.task, score=replace(score, scorer=scorer)) if scorer else self.task
        what = f"embedding is {self.embedding!r}" if self.embedding else f"score is {self.score!r}"
        if scorer is None:
            raise InputError(f"the study's {what}: give its function as `scorer`, in Python")
        raise InputError(f"the study's {what}, so it takes no function of your own")

    @property
    def units(self) -> str:
        return "people" if self.unit == "person" else "rows" if self.task.tabular else "cases"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the question that a release answers. Who takes part is no part of it."""
        return _fingerprint({k: v for k, v in self.keys_set().items() if k not in Roster.KEYS})

    @cached_property
    def fingerprints(self) -> frozenset[str]:
        """`fingerprint`, and the one that files of format version 1 have for this study."""
        first = _fingerprint(as_first_spelled(self.keys_set(), self._as_typed))
        return frozenset({self.fingerprint, first})

    @cached_property
    def _identity(self) -> str:
        roster = self.model_dump(mode="json", include=set(Roster.KEYS))
        return digest([self.fingerprint, roster])

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self._identity == other._identity

    def keys_set(self) -> dict[str, Any]:
        """The keys that have a value, as JSON would hold them."""
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> "Study":
        """A study with some keys changed. A value of None unsets a key."""
        received = self._received and "private" not in changes
        return Study(**self.model_dump() | changes, _received=received)

    @property
    def is_received(self) -> bool:
        """Whether its keys came from a file or a message, and so perhaps from someone else."""
        return self._received

    @classmethod
    def received(cls, keys: dict[str, Any]) -> "Study":
        return cls(**keys, _received=True)

    @classmethod
    def load(cls, path: PathLike) -> "Study":
        """Read a `study.toml`."""
        keys = read_toml(path, MOST_BYTES)
        try:
            return cls.received(keys)
        except (InputError, TypeError) as error:
            raise InputError(f"{path}: {error}") from None

    def save(self, path: PathLike) -> None:
        """Write a `study.toml`, with every setting spelled out and explained."""
        write_text(path, self.to_toml())

    def to_toml(self) -> str:
        """The text of its file. A key that most studies need is shown as an example if unset."""
        keys, descriptions = self.keys_set(), key_descriptions()
        parts, examples = [_HEADING], dict(_EXAMPLES)
        if self.has_cutoffs and "threshold_range" not in keys:
            examples["cutoff_range"] = "cutoff_range = [0.01, 0.1]"
        for key in sorted(descriptions, key=lambda key: key in _TABLES):
            if key not in keys and key not in examples:
                continue
            notes = textwrap.wrap(descriptions[key], 96)
            if key not in keys:
                notes, lines = [*notes, *examples[key].splitlines()], []
            elif key in _TABLES:
                lines = [f"[{key}]", *(setting(*pair) for pair in keys[key].items())]
            else:
                lines = [setting(key, keys[key])]
            parts.append("\n".join([*(f"# {note}" for note in notes), *lines, ""]))
        return "\n".join(parts)


def check_study(study: object) -> None:
    if not isinstance(study, Study):
        raise InputError(f"expected a Study, not a {type(study).__name__}. Study.load reads a file")


def setting(key: str, value: Any) -> str:
    """One line of a study file. TOML spells a study's text, numbers and lists as JSON does."""
    name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    if isinstance(value, dict):
        return f"{name} = {{ {', '.join(setting(*pair) for pair in value.items())} }}"
    return f"{name} = {json.dumps('unknown' if value is None else value, ensure_ascii=False)}"


def _fingerprint(keys: dict[str, Any]) -> str:
    """A hash of the keys that are set. Unset ones play no part, so later keys can be added."""
    if "classes" in keys:
        keys["classes"] = [name_of(label) for label in keys["classes"]]
    if "targets" in keys:  # Their order is that of the columns.
        keys["targets"] = list(keys["targets"].items())
    return digest(keys)


def key_descriptions() -> dict[str, str]:
    """The one source of `help(Study)`, the comments in a study file and the docs' table."""
    scores = ", ".join(f"`{name}`" for name in SCORES)
    return {
        key: " ".join((field.description or "").split()).replace("{scores}", scores)
        for key, field in Study.model_fields.items()
    }


def _parameters() -> str:
    lines = []
    for key, text in key_descriptions().items():
        field = Study.model_fields[key]
        default = "" if field.is_required() else f" : default {field.default!r}"
        lines += [key + default, *(f"    {line}" for line in textwrap.wrap(text, 88))]
    return "\n    ".join(lines)


Study.__doc__ = (Study.__doc__ or "").replace("{keys}", _parameters())
