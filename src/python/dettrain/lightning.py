"""Reports, saves, stops and resumes a Lightning fit: Trainer(callbacks=[DettrainCallback()])."""

from __future__ import annotations

import importlib
import signal
import sys
from typing import Any

from ._run import init

_old_name = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_lightning: Any = importlib.import_module("pytorch_lightning" if _old_name else "lightning.pytorch")
_Callback: Any = _lightning.Callback

_FILE = "lightning.ckpt"


class DettrainCallback(_Callback):  # type: ignore[misc]
    """Saves after each epoch and validation, at a stop, and every `every_steps` if that is set.

    Under plain python it does nothing.
    """

    def __init__(self, every_steps: int = 0) -> None:
        self._every_steps = every_steps
        self._fitting = False
        self._step = 0
        self._before_validation: dict[str, Any] = {}
        self._validation_names: set[str] = set()

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        self._fitting = stage == "fit" and init().managed
        if not self._fitting:
            return
        directory, origin = init().restore_directory(), init().origin
        if not directory or not origin:
            return
        path = directory / _FILE
        # fit() has already chosen its ckpt_path, and offers no hook to choose another.
        connector = trainer._checkpoint_connector

        def resume_start(_: object = None, *arguments: Any, **options: Any) -> None:
            del connector.resume_start
            if origin.foreign:
                trainer.strategy.load_model_state_dict(trainer.strategy.load_checkpoint(path))
            connector.resume_start(None if origin.foreign else str(path), *arguments, **options)

        connector.resume_start = resume_start

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not self._fitting:
            return
        run = init()
        self._step = trainer.global_step
        # Lightning's handler would end each rank without a save. It puts the old one back itself.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        run.should_stop()
        if trainer.max_steps > 0:
            run.set_total_steps(trainer.max_steps)

    def on_train_batch_end(self, trainer: Any, *_: object, **__: object) -> None:
        # Gradients that are being accumulated cannot be saved.
        if not self._fitting or trainer.global_step == self._step:
            return
        run, step = init(), trainer.global_step
        self._step = step
        if step % max(trainer.log_every_n_steps, 1) == 0:
            logged = trainer.callback_metrics.items()
            run.report(step, {k: v for k, v in logged if k not in self._validation_names})
        stop = run.should_stop()
        due = self._every_steps and step % self._every_steps == 0
        # Resumed after an epoch's last batch, Lightning would skip that epoch's validation.
        if stop or (due and not trainer.is_last_batch):
            self._save(trainer)
        if stop:
            raise SystemExit(0)

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._before_validation = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not self._fitting:
            return
        logged = trainer.callback_metrics.items()
        fresh = {k: v for k, v in logged if self._before_validation.get(k) is not v}
        self._validation_names.update(fresh)
        if trainer.sanity_checking:
            return
        init().report(trainer.global_step, fresh, "validation")
        if not trainer.is_last_batch:
            self._save(trainer, keep=True)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._fitting:
            self._save(trainer, keep=True)

    def _save(self, trainer: Any, keep: bool = False) -> None:
        with init().save_directory(trainer.global_step, keep=keep) as directory:
            trainer.save_checkpoint(directory / _FILE)
