# Two classes with one sigmoid unit, whose output is the probability of the positive class.
dataset: {type: breast_cancer, positive: malignant}
layers:
  - {type: dense, units: 16, weight_l2: 1e-3}
  - relu
  - {type: dense, units: 1}
  - sigmoid
loss: binary_crossentropy
optimizer: {type: adam, learning_rate: 0.002}
training:
  epochs: 200
  batch_size: 32
  print_every: 20
  early_stopping: {patience: 30}
