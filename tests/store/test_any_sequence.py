"""Whatever happens, in any order: no input is touched, no export is wrong, and `--verify` gives the clean store."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from dying import dies
from helpers import DAMAGES, contents, invoke, save, scaled, small_corpus, visible
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from consensus_dask.store import lock

CAUSES = ("damaged", "has not finished", "holds no results", "does not exist", "is not a store", "can't be read")


@pytest.fixture(autouse=True)
def impatience(monkeypatch):
    monkeypatch.setattr(lock, "MAX_SILENCE_SECONDS", 0.3)


class Days(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(mkdtemp())
        self.inputs, self.out, self.dest = self.root / "in", self.root / "out.zarr", self.root / "dest"
        self.fusing = "fuse", small_corpus(self.inputs), self.out, "--method", "vote"
        self.expected_inputs, self.away = contents(self.inputs), None
        self.right_exports = []  # one for each state of the inputs that the store may stand for
        self.clean_exports = {}

    def clean_run(self):
        shutil.rmtree(scratch := self.root / "clean", ignore_errors=True)
        invoke(*self.fusing[:2], scratch / "out.zarr", *self.fusing[3:])
        invoke("export", scratch / "out.zarr", scratch / "dest")
        return contents(scratch / "out.zarr"), visible(scratch / "dest")

    def clean_export(self):
        """Return a clean run's export of the inputs as they are now. It is made once for each state of them."""
        state = frozenset(contents(self.inputs).items())
        if state not in self.clean_exports:
            self.clean_exports[state] = self.clean_run()[1]
        return self.clean_exports[state]

    @initialize(finished=st.booleans())
    def begin(self, finished):
        if finished:
            self.fuse(())

    @rule(options=st.sampled_from([(), ("--verify",)]))
    def fuse(self, options):
        ran = invoke(*self.fusing, *options)
        assert ran.exit_code == 0 or self.away, ran.output
        if ran.exit_code == 0:
            self.right_exports = [self.clean_export()]

    @precondition(lambda self: not self.away)
    @rule(step=st.integers(1, 30), options=st.sampled_from([(), ("--verify",), ("--overwrite",)]))
    def kill_a_fuse(self, step, options):
        dies(step, *self.fusing, *options)
        self.right_exports.append(self.clean_export())

    @rule(step=st.integers(1, 16))
    def kill_an_export(self, step):
        dies(step, "export", self.out, self.dest, "--overwrite")

    @rule(place=st.integers(0, 99), how=st.sampled_from(list(DAMAGES)))
    def damage_a_file(self, place, how):
        if paths := sorted(contents(self.out)):
            DAMAGES[how](self.out / paths[place % len(paths)])

    @rule(part=st.sampled_from(["in", "in/bob"]), copied=st.booleans())
    def inputs_go_or_come_back(self, part, copied):
        if not self.away:
            self.away = self.root / part
            self.away.rename(self.root / "away")
            return
        shutil.copytree(self.root / "away", self.away, copy_function=shutil.copy if copied else shutil.move)
        shutil.rmtree(self.root / "away")
        self.away = None

    @precondition(lambda self: not self.away)
    @rule(image=st.sampled_from("abcd"), seed=st.integers(0, 3))
    def edit_inputs(self, image, seed):
        for expert in ("ann", "bob"):
            mask = np.random.default_rng(seed).integers(3, size=(3, 3), dtype=np.uint8)
            save(self.inputs / expert / f"{image}.png", scaled(mask, 4))
        self.expected_inputs = contents(self.inputs)

    @rule()
    def export(self):
        ran = invoke("export", self.out, self.dest, "--overwrite")
        if ran.exit_code == 0:
            assert visible(self.dest) in self.right_exports
        else:
            assert any(cause in ran.output for cause in CAUSES), ran.output

    @invariant()
    def inputs_are_untouched(self):
        assert self.away or contents(self.inputs) == self.expected_inputs

    def teardown(self):
        if self.away:
            self.inputs_go_or_come_back(None, False)
        ran, (store, export) = invoke(*self.fusing, "--verify"), self.clean_run()
        assert ran.exit_code == 0 and contents(self.out) == store, ran.output
        assert invoke("export", self.out, self.dest, "--overwrite").exit_code == 0 and visible(self.dest) == export
        assert len(contents(self.dest)) == len(export) + 1 and contents(self.inputs) == self.expected_inputs
        shutil.rmtree(self.root)


Days.TestCase.settings = settings(max_examples=16, stateful_step_count=14)
TestDays = Days.TestCase
