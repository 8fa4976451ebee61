# From the top of the source tree: dettrain contrib/examples/finetune.yaml
name: finetune
command: python3 contrib/examples/finetune.py
hyperparameters: {model: distilbert/distilgpt2, steps: 200, save_every: 50}
searcher: {metric: eval_loss}
