"""Whatever an operator does, nobody pays more than the ledger shows, and every advice works."""

import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import fedcredal as fc
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.data.names import Columns
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.site.from_files import answer_table
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.study_table import read_rows
from fedcredal.site.surveying import SurveyQuestion
from tests.site.watching import watched

STUDY = fc.Study(score="absolute", epsilon=1, guarantee="coverage", prediction_range=(0, 10))
NAMES = st.sampled_from(["a", "b", "c"])


class Operator(RuleBasedStateMachine):
    """`truth` says who each row really is. It is never in a file that the product reads."""

    @initialize(unit=st.sampled_from(["row", "person"]), identified=st.booleans())
    def start(self, unit, identified):
        self.folder, self.patch = Path(tempfile.mkdtemp()), pytest.MonkeyPatch()
        self.seen, self.generator = watched(self.patch), np.random.default_rng(0)
        self.patch.setattr(OpenDPNoise, "permutation", lambda _, n: self.generator.permutation(n))
        self.study = STUDY.replace(unit=unit)
        self.column = "mrn" if identified or unit == "person" else "-"
        self.paid, self.budget, self.cohort, self.suffix = Counter(), None, "Q0", ".csv"
        self.people, self.files, self.predictor, self.held = 0, 0, None, None
        self.named, self.cohorts, self.renumbered = set(), set(), False
        self.table = self.visits(self.newcomers(900))

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.folder)

    def newcomers(self, count):
        self.people += count
        return np.arange(self.people - count, self.people)

    def visits(self, truth):
        x, error = self.generator.uniform(1, 10, (2, len(truth)))
        columns = {"prediction": x, "label": (x + error).round(), "truth": truth}
        return pl.DataFrame(columns | {"id": [f"{k:06d}" for k in truth]})

    def path(self, suffix):
        self.files += 1
        return self.folder / f"{self.files}{suffix}"

    @rule(row=st.integers(0, 500))
    def fix_a_label(self, row):
        self.table[row, "label"] += 0.25

    @rule(by_label=st.booleans())
    def reorder(self, by_label):
        shuffled = self.table[self.generator.permutation(len(self.table))]
        self.table = shuffled.sort("label", maintain_order=True) if by_label else shuffled

    @rule()
    def extend(self):
        self.table = pl.concat([self.table, self.visits(self.newcomers(100))])

    @precondition(lambda self: len(self.table) > 800)
    @rule(first=st.integers(0, 750), count=st.sampled_from([1, 40]))
    def withdraw(self, first, count):
        self.table = pl.concat([self.table[:first], self.table[first + count :]])

    @rule()
    def score_again(self):
        self.table = self.table.with_columns(pl.col("prediction") * (1 + 2e-7))

    @rule()
    def lose_leading_zeros(self):
        self.table = self.table.with_columns(
            pl.col("id").str.strip_chars_start("0").replace("", "0")
        )

    @rule(first=st.sampled_from([0, 10**6]))
    def renumber(self, first):
        numbers = pl.int_range(first, first + pl.len()).cast(pl.String)
        self.table, self.renumbered = self.table.with_columns(id=numbers), True

    @precondition(lambda self: self.column != "-")
    @rule(header=st.sampled_from(["mrn", "MRN no", "other"]))
    def export_another_column(self, header):
        """The column `other` has identifiers of its own. The rest are one, under two headers."""
        self.column = header

    @precondition(lambda self: self.study.unit == "row")
    @rule()
    def drop_the_identifiers(self):
        self.column = "-"

    @rule(suffix=st.sampled_from([".csv", ".parquet", ".xlsx"]))
    def save_as(self, suffix):
        self.suffix = suffix

    @rule()
    def next_quarter(self):
        self.table = self.visits(np.append(self.table["truth"][:300], self.newcomers(600)))
        self.cohort = f"Q{self.people}"

    @rule(name=NAMES)
    def survey(self, name):
        self.ask(
            SurveyQuestion(study=self.study.replace(name=name)).at("site", self.cohort), self.table
        )

    @rule(name=NAMES, share=st.sampled_from([None, 0.2]), shaped=st.booleans())
    def release(self, name, share, shaped):
        entries = self.ledger().entries()
        shaped = shaped and any(e.is_of("survey", "site", self.cohort) for e in entries)
        study = self.study.replace(name=name, surveyed=["site"] if shaped else None)
        held = self.path(".csv") if share else None
        made = self.ask(
            ReleaseQuestion(study=study).at("site", self.cohort, hold_back=share), self.table, held
        )
        if made:
            self.predictor = fc.aggregate(study, [made])
            kept = held and self.table["prediction"].to_numpy()[:, None]
            self.held = held and self.table.filter(
                np.isclose(kept, pl.read_csv(held)["prediction"], rtol=1e-14, atol=0).any(axis=1)
            )

    @precondition(lambda self: len(self.table) > 800)
    @rule(name=NAMES, first=st.integers(0, 750))
    def survey_and_release_by_row_numbers_around_a_withdrawal(self, name, first):
        self.reorder(by_label=True)
        self.renumber(0)
        self.survey(name)
        self.withdraw(first, 1)
        self.renumber(0)
        self.release(name, None, shaped=True)

    @precondition(lambda self: self.predictor)
    @rule(on_held=st.booleans())
    def recheck(self, on_held):
        on_held = on_held and self.held is not None
        query = RecheckQuestion.of(self.predictor, 0.5).at("site", None if on_held else self.cohort)
        self.ask(query, self.held if on_held else self.table)

    def ledger(self):
        return fc.Ledger(self.folder / "ledger", self.budget)

    def ask(self, query, table, held=None):
        path, export = self.path(self.suffix), table.drop("truth", "id")
        if self.column != "-":
            identifiers = "other " + table["id"] if self.column == "other" else table["id"]
            export = export.with_columns(identifiers.alias(self.column))
        writers = {".csv": export.write_csv, ".parquet": export.write_parquet}
        writers.get(self.suffix, export.write_excel)(path)
        rows = read_rows(query.study, path, Columns(person=self.column))
        before = self.ledger().entries()
        self.seen.clear()
        try:
            made = answer_table(query, rows, self.ledger(), self.path(".json"), held).document
        except fc.BudgetError as error:
            assert (self.seen, self.ledger().entries()) == ({}, before)
            return self.follow(str(error), query, table, held)
        for person in table["truth"][self.seen.get(query.kind, [])]:
            self.paid[person] += made.epsilon
        if self.seen:
            self.named.add(self.column)
            self.cohorts.add(made.cohort)
        return made

    def follow(self, advice, query, table, held):
        if needed := re.search(r"\(--budget\) of at least ([\d.]*\d)", advice):
            assert float(needed[1]) > (self.budget or 0)
            self.budget = float(needed[1])
            return self.ask(query, table, held)
        if "--same-identifiers" in advice:
            if "other" in {self.column, *self.named}:  # An honest operator goes back.
                self.column = min(self.named - {"-"})
            else:
                self.ledger().same_identifiers("site", self.column)
            return self.ask(query, table, held)
        if "ledger --export" in advice:
            assert query.read(query.stored_in(self.ledger().entries()))
        elif "without this site's survey" in advice:
            unshaped = query.study.replace(surveyed=None, name=f"without {self.files}")
            assert self.ask(ReleaseQuestion(study=unshaped).at("site", query.cohort), table)
        else:
            assert query.kind == "recheck"
        return None

    @invariant()
    def nobody_has_paid_more_than_the_ledger_shows(self):
        totals, truth = self.ledger().totals("site"), sorted(self.paid.values(), reverse=True)
        assert max(truth, default=0) <= totals.in_every_cohort.epsilon
        assert totals.on_operators_word.epsilon <= (self.budget or 1)
        # Between cohorts, the first figure needs any identifiers to keep their people, and says so.
        if not (self.renumbered and len(self.cohorts) > 1) or self.named == {"-"}:
            assert max(truth, default=0) <= totals.most.epsilon
        if "-" not in self.named and not self.renumbered:
            shown = [float(cost.epsilon) for cost, n in totals.people.items() for _ in range(n)]
            assert len(shown) >= len(truth)
            assert all(map(float.__ge__, sorted(shown, reverse=True), truth))


TestOperator = pytest.mark.slow(Operator.TestCase)
TestOperator.settings = settings(max_examples=40, stateful_step_count=25)
