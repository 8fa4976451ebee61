# Trains a 784-512-512-10 classifier on Fashion-MNIST, on every slot of the allocation:
#
#     srun -N4 dettrain fashion-mnist.yaml
#
# The files are those of Debian's and Ubuntu's package dataset-fashion-mnist.
name: fashion-mnist
command: dettrain-mlp
data:
  train:
    features: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  validation:
    features: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
hyperparameters:
  hidden: [512, 512]
  learning_rate: 2e-3
  learning_rate_decay: 5e-3
  global_batch_size: 128
searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
  max_length: {epochs: 3}
min_validation_period: {epochs: 1}
min_checkpoint_period: {batches: 200}
