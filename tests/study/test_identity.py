"""What makes two studies the same question."""

import unicodedata

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.study.study import key_descriptions

STUDY = fc.Study(score="absolute", epsilon=4)
ROWS = np.zeros(5000), np.arange(5000)


def test_a_miss_rate_is_the_one_that_was_meant():
    assert STUDY.replace(alpha=1 - 0.9) == STUDY == STUDY.replace(alpha=np.float32(0.1))
    study = STUDY.replace(levels=np.linspace(0.1, 0.5, 5))
    predictor = fc.aggregate(study, [fc.release(study, *ROWS, site="a")])
    assert predictor.threshold(alpha=1 - 0.9) == predictor.threshold() < 4800
    assert predictor.threshold(alpha=0.3) == predictor.threshold(alpha=0.1 + 0.2) < 3800


def test_several_miss_rates_get_advice_that_works():
    with pytest.raises(fc.InputError, match="levels"):
        STUDY.replace(alpha=[0.1, 0.2])
    study = STUDY.replace(alpha=0.1, levels=[0.2])
    predictor = fc.aggregate(study, [fc.release(study, *ROWS, site="a")])
    both = predictor.predict_interval([0, 5], alpha=[0.1, 0.2])
    assert (both[..., 1] == predictor.predict_interval([0, 5], alpha=0.2)).all()
    assert (both[..., 0] == predictor.predict_interval([0, 5])).all()


def test_an_accent_may_be_composed_or_not():
    def study(form):
        name = unicodedata.normalize(form, "Étude")
        return STUDY.replace(name=name, model=name, sites=[name], groups=[name])

    assert study("NFD") == study("NFC")


def test_who_takes_part_is_no_part_of_the_question():
    first = STUDY.replace(sites={"a": 5000, "b": 900, "c": 900}, pools={"p": ["b", "c"]})
    releases = {site: fc.release(first, *ROWS, site=site) for site in "abc"}
    later = first.replace(sites=list("abde"), pools={"q": ["b", "d"]}, site_epsilon={"e": 2})
    releases |= {site: fc.release(later, *ROWS, site=site) for site in "de"}
    predictor = fc.aggregate(later, [releases[site] for site in "abde"])
    assert [m.sites for m in predictor.members.values()] == [("a",), ("b", "d"), ("e",)]
    assert [release.epsilon for release in predictor.releases] == [4, 4, 4, 2]
    with pytest.raises(fc.InputError, match="alone"):
        fc.aggregate(first.replace(pools=None), [releases[site] for site in "abc"])


def test_help_describes_every_key():
    text = " ".join(fc.Study.__doc__.split())
    assert all(len(said) > 20 and said in text for said in key_descriptions().values())
    assert key_descriptions().keys() == fc.Study.model_fields.keys()


@pytest.mark.parametrize("name", [name for name in fc.__all__ if name[0] != "_"])
def test_help_gives_parameters_and_an_example(name):
    public = getattr(fc, name)
    text = public.__doc__
    assert ">>>" in text
    if not (isinstance(public, type) and issubclass(public, Exception)):
        assert "Parameters\n" in text or "Attributes\n" in text
        assert "Returns\n" in text or isinstance(public, type)
