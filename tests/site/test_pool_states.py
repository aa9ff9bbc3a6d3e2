"""A pool with keepers whose files come late, twice or replaced, or are lost."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import fedcredal as fc

SITES, KEEPERS = ("a", "b", "c"), ("north", "south")
COST = "pays its epsilon again"
sites, keepers = st.sampled_from(SITES), st.sampled_from(KEEPERS)


class Pool(RuleBasedStateMachine):
    """`made` has all that the sites could export, and `here` what the server holds."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.keepers = {name: fc.Keeper.create(Path(self.folder.name, name)) for name in KEEPERS}
        self.study = fc.Study(
            score="absolute",
            epsilon=1,
            guarantee="pooled",
            threshold_range=(50, 200),
            sites=dict.fromkeys(SITES, 400),
            keepers={name: keeper.public_key for name, keeper in self.keepers.items()},
        )
        self.made, self.here, self.tallies, self.lost = {}, {}, [], set()

    @initialize(early=st.sets(sites, min_size=2))
    def some_sites_are_early(self, early):
        for site in sorted(early):
            self.a_site_is_late_or_replaces_its_file(site)

    @rule(site=sites)
    def a_site_is_late_or_replaces_its_file(self, site):
        release = fc.release(self.study, [0] * 400, range(400), site=site)
        self.made[release.mark.hex()] = self.here[site] = release

    @rule(site=sites)
    def a_sites_file_is_lost(self, site):
        if len(self.here) > 1:
            self.here.pop(site, None)

    @rule(name=keepers)
    def a_keepers_file_is_lost(self, name):
        if self.tallies:
            self.lost.add(name)

    @rule(name=keepers, anyway=st.booleans())
    def a_keeper_does_what_its_check_foresaw(self, name, anyway):
        keeper, files = self.keepers[name], list(self.here.values())
        if name in self.lost:
            return
        try:
            keeper.check(files, study=self.study, anyway=anyway)
        except fc.InputError as error:
            with pytest.raises(type(error)):
                keeper.tally(files, study=self.study, anyway=anyway)
        else:
            self.tallies.append(keeper.tally(files, study=self.study, anyway=anyway))

    @rule()
    def a_file_that_is_repeated_never_counts_twice(self):
        files = list(self.here.values())
        with pytest.raises(fc.InputError, match="twice"):
            fc.aggregate(self.study, [*files, files[0], *self.tallies])

    @invariant()
    def no_keeper_puts_a_file_in_two_sums(self):
        for keeper in self.keepers.values():
            sums = {
                s.total: s for t in self.tallies if t.keeper == keeper.public_key for s in t.sums
            }
            marks = [mark for added in sums.values() for mark in added.sites.values()]
            assert len(marks) == len(set(marks))

    def teardown(self):
        if self.here:
            possible = self.could_finish()
            outcome = self.follow_the_messages()
            if possible:
                assert outcome.members["all sites"].rows == 400 * len(self.here)
            else:
                assert COST in outcome
                self.start_again()
        self.folder.cleanup()

    def could_finish(self):
        """Whether some choice of files, with all the tallied ones, suits every keeper."""
        tallied = {mark for tally in self.tallies for mark in tally.marks}
        if len({self.made[mark].site for mark in tallied}) < len(tallied):
            return False
        for name in self.lost:
            key = self.keepers[name].public_key
            held = {mark for tally in self.tallies if tally.keeper == key for mark in tally.marks}
            if held != tallied or self.here.keys() - {self.made[mark].site for mark in held}:
                return False
        return True

    def follow_the_messages(self):
        """The predictor, or the message whose step cannot be taken."""
        restored = set()
        for _ in range(20):
            files = list(self.here.values())
            without = sorted(set(SITES) - self.here.keys())
            try:
                return fc.aggregate(self.study, files + self.tallies, without=without)
            except fc.InputError as error:
                message = str(error)
            if "Give the files that were tallied" in message:
                marks = {mark for tally in self.tallies for mark in tally.marks}
                if marks <= restored:
                    return message
                restored |= marks
                self.here |= {self.made[mark].site: self.made[mark] for mark in sorted(marks)}
            elif "Have each keeper tally" in message or "Have it tally" in message:
                asked = {name for name in KEEPERS if repr(name) in message}
                if asked & self.lost:
                    return message
                self.tallies += [self.keepers[k].tally(files, anyway=True) for k in sorted(asked)]
            else:
                return message
        raise AssertionError(f"the steps go round in a circle: {message}")

    def start_again(self):
        for name in self.lost:
            self.keepers[name] = fc.Keeper.create(Path(self.folder.name, f"new {name}"))
        keys = {name: keeper.public_key for name, keeper in self.keepers.items()}
        self.study, self.tallies = self.study.replace(name="again", keepers=keys), []
        self.lost.clear()
        for site in SITES:
            self.a_site_is_late_or_replaces_its_file(site)
        assert self.follow_the_messages().members["all sites"].size.draws == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")
def test_the_steps_that_are_named_finish_a_pool_if_any_can_and_else_say_the_cost():
    quick = settings(max_examples=60, stateful_step_count=12, derandomize=True, deadline=None)
    run_state_machine_as_test(Pool, settings=quick)
