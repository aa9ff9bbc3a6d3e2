"""`Keeper.check`."""

import pytest

import fedcredal as fc


def test_a_check_names_the_batch_finds_what_a_tally_would_and_records_nothing(tmp_path):
    north, south = (fc.Keeper.create(tmp_path / name) for name in ("north", "south"))
    study = fc.Study(
        score="absolute",
        epsilon=1,
        guarantee="pooled",
        threshold_range=(50, 200),
        sites=dict.fromkeys("abc", 1000),
        keepers={"north": north.public_key, "south": south.public_key},
    )
    a, b, c, again = (fc.release(study, [0] * 1000, range(1000), site=site) for site in "abcc")
    assert north.check([a, b, c]) == south.check([c, b, a]) != south.check([a, b, again])
    with pytest.raises(fc.InputError, match="'c'"):
        north.check([a, b, c.with_shares(again.sealed.shares)])
    north.tally([a, b])
    with pytest.raises(fc.InputError):
        north.check([a, c])
