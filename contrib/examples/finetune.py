"""Fine-tunes a small language model with the Transformers Trainer. One line makes it resume.

dettrain contrib/examples/finetune.yaml
"""

import importlib
from typing import Any

import torch

import dettrain
from dettrain.transformers import DettrainCallback

transformers: Any = importlib.import_module("transformers")

hparams = dettrain.init().hparams
name = hparams.get("model", "distilbert/distilgpt2")
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
sums = [f"{a} plus {b} is {a + b}." for a in range(10, 40) for b in range(10, 40)]
examples = [{"input_ids": ids, "labels": ids} for ids in tokenizer(sums)["input_ids"]]

trainer = transformers.Trainer(
    model=transformers.AutoModelForCausalLM.from_pretrained(name),
    args=transformers.TrainingArguments(
        output_dir="finetuned",
        max_steps=hparams.get("steps", 200),
        save_steps=hparams.get("save_every", 50),
        save_total_limit=1,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=hparams.get("save_every", 50),
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
    ),
    train_dataset=examples[16:],
    eval_dataset=examples[:16],
)
trainer.add_callback(DettrainCallback(trainer))
trainer.train()
