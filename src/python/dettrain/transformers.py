"""Reports, saves, stops and resumes a Trainer: trainer.add_callback(DettrainCallback(trainer))."""

from __future__ import annotations

import functools
import importlib
import os
import shutil
from pathlib import Path
from typing import Any

from ._run import init

_TrainerCallback: Any = importlib.import_module("transformers").TrainerCallback


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _numbers(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if isinstance(value, (int, float))}


def _skip_finished_epochs(trainer: Any) -> None:
    """Resumed at max_steps within an epoch, the Trainer would take one more step."""
    run_epoch = getattr(trainer, "_run_epoch", None)

    def run_unless_finished(*arguments: Any, **options: Any) -> None:
        if run_epoch and trainer.state.global_step < trainer.state.max_steps:
            run_epoch(*arguments, **options)

    trainer._run_epoch = run_unless_finished


class DettrainCallback(_TrainerCallback):  # type: ignore[misc]
    """The Trainer saves when its arguments say so, at a stop and at the end.

    It writes under the trial's own directory, not output_dir, and the files are linked into a
    checkpoint once all ranks have finished them. Under plain python this does nothing.
    """

    def __init__(self, trainer: Any) -> None:
        self._run = run = init()
        self._stopping = self._training = False
        self._evaluation_group = "validation"
        self._workspace = run.trial_dir / "trainer"
        if not run.managed:
            return
        trainer._get_output_dir = lambda trial=None: str(self._workspace)
        train = trainer.train

        @functools.wraps(train)
        def resume_and_train(resume_from_checkpoint: Any = None, *rest: Any, **options: Any) -> Any:
            directory, origin = run.restore_directory(), run.origin
            self._clear_workspace(origin.step if origin else 0)
            if origin and origin.foreign:
                trainer._load_from_checkpoint(str(directory))
            elif origin:
                resume_from_checkpoint = str(directory)
            elif resume_from_checkpoint is True:
                resume_from_checkpoint = None
            return train(resume_from_checkpoint, *rest, **options)

        trainer.train = resume_and_train
        self._save_afresh(trainer)
        _skip_finished_epochs(trainer)

    def _save_afresh(self, trainer: Any) -> None:
        """It may save a step twice, and would then write through the links into a checkpoint."""
        save = trainer._save_checkpoint

        def clear_and_save(*arguments: Any, **options: Any) -> None:
            self._clear_workspace(trainer.state.global_step - 1)
            save(*arguments, **options)

        trainer._save_checkpoint = clear_and_save

    def _clear_workspace(self, step: int) -> None:
        """Later ones may be half-written, and writing into them could change a linked file."""
        if self._run.rank == 0:
            for path in self._workspace.glob("checkpoint-*"):
                number = path.name.partition("-")[2]
                if number.isdigit() and int(number) > step:
                    shutil.rmtree(path)
        self._run.barrier()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training = self._run.managed
        self._evaluation_group = "validation"
        self._run.set_total_steps(state.max_steps)
        self._run.should_stop()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stopping = self._run.should_stop() and state.global_step < state.max_steps
        if self._training and (self._stopping or state.global_step >= state.max_steps):
            control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if logs and "loss" in logs:
            self._run.report(state.global_step, _numbers(logs))

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        self._run.report(state.global_step, _numbers(metrics), self._evaluation_group)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._training:
            return
        written = Path(self._workspace, f"checkpoint-{state.global_step}")
        self._run.barrier()
        with self._run.save_directory(state.global_step, keep=True) as directory:
            if self._run.rank == 0:
                shutil.copytree(written, directory, copy_function=_link, dirs_exist_ok=True)
        if self._stopping:
            raise SystemExit(0)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training = False
        if args.load_best_model_at_end:
            # The weights are now another step's, and must not rank the last checkpoint.
            self._evaluation_group = "evaluation"
