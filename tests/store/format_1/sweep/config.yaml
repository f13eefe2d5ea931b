dataset:
  path: ../prices.csv
  target: price
  drop: [big]
preprocess: {features: robust}
layers:
- {type: dense, units: 6, weight_l2: 0.001}
- batch_norm
- tanh
- {type: dropout, rate: 0.1}
- {type: dense, units: 1}
optimizer: {learning_rate: 0.02}
schedule: cosine
training:
  epochs: 12
  batch_size: 16
  threads: 1
  average_epochs: 1
  early_stopping: {patience: 12}
ensemble: {folds: 2}
sweep:
  parameters:
    optimizer.learning_rate: [0.001, 0.01, 0.1]
