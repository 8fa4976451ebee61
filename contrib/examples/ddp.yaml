# From the top of the source tree: dettrain contrib/examples/ddp.yaml
name: ddp
command: python3 contrib/examples/ddp.py
hyperparameters: {steps: 2000, global_batch_size: 64, learning_rate: 1.0e-3, save_every: 10}
