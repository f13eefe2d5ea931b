dataset:
  type: null
  samples: null
  classes: null
  path: ../prices.csv
  target: [sold, big]
  task: multilabel
  positive: null
  weight: null
  drop: [price]
  columns: {area: number, town: category, garden: category,
    lift: boolean, listed: date}
  header: true
  separator: null
  encoding: utf-8
  missing: []
  decimal: null
  day_first: null
  sheet: null
seed: 0
split: {train: 0.8, validation: 0.1, test: 0.1, kind: random,
  column: null, validation_path: null, test_path: null}
preprocess: {features: robust, target: standard}
preset: null
layers:
- type: category_embedding
  levels: [13]
  size: 8
  std: 0.1
  learning_rate_factor: 1.0
- {type: dense, units: 6, init: uniform, weight_l1: 0.0, weight_l2: 0.001,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
- {type: batch_norm, momentum: 0.1, epsilon: 1.0e-05}
- tanh
- {type: dropout, rate: 0.1}
- {type: dense, units: 2, init: uniform, weight_l1: 0.0, weight_l2: 0.0,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
loss: {type: binary_crossentropy, label_smoothing: 0.0}
optimizer: {type: adam, learning_rate: 0.02, decay: 0.0, clip_norm: null,
  beta1: 0.9, beta2: 0.999, epsilon: 1.0e-07}
schedule: {type: cosine, warmup: 0.0, final: 0.0}
training:
  epochs: 12
  batch_size: 16
  print_every: 10
  early_stopping: {metric: loss, patience: 12, min_delta: 0.0}
  average_epochs: 1.0
  class_weights: null
  threads: 1
  precision: float32
ensemble: null
sweep: null
