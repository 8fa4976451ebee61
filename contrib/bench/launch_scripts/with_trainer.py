# mypy: ignore-errors
# The linters run without the slow tests' packages.
"""A tiny GPT-2 under the Transformers Trainer. It trains until it is ended."""

from typing import Any

import mark
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Mark(TrainerCallback):
    def on_step_end(self, *_: Any, **__: Any) -> None:
        mark.first_step()


if __name__ == "__main__":
    sizes = {"vocab_size": 256, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 2}
    config = GPT2Config.from_dict({**sizes, "bos_token_id": 0, "eos_token_id": 0})
    records = [{"input_ids": row, "labels": row} for row in torch.randint(256, [256, 32])]
    arguments = TrainingArguments(
        "output",
        use_cpu=not torch.cuda.is_available(),
        max_steps=10**9,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
    )
    model = GPT2LMHeadModel(config)
    Trainer(model, arguments, train_dataset=records, callbacks=[Mark()]).train()
