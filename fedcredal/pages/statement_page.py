"""A privacy statement as a page to sign."""

from collections.abc import Mapping
from pathlib import Path

from fedcredal.pages.rendering import rendered
from fedcredal.site.question import today
from fedcredal.study.study import Study


def statement_page(study: Study, site: str, lines: Mapping[str, str]) -> str:
    keys = {key: value for key, value in study.keys_set().items() if key not in study.roster.KEYS}
    template = Path(__file__).with_name("statement.html")
    return rendered(template, study=study, site=site, lines=lines, keys=keys, today=today())
