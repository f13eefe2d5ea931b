dataset:
  type: null
  samples: null
  classes: null
  path: ../houses.csv
  target: sold
  task: classification
  positive: 'yes'
  weight: null
  drop: []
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
split: {train: 0.8, validation: 0.1, test: 0.1, kind: stratified,
  column: null, validation_path: null, test_path: null}
preprocess: {features: robust, target: standard}
preset: null
layers:
- {type: piecewise_linear_embedding, columns: 8, size: 2,
  bins: 4, learning_rate_factor: 1.0}
- {type: periodic_embedding, columns: 8, size: 2, waves: 4,
  std: 0.1, learning_rate_factor: 1.0}
- type: category_embedding
  levels: [13]
  size: 2
  std: 0.1
  learning_rate_factor: 1.0
- {type: scale, learning_rate_factor: 1.0}
- {type: dense, units: 8, init: uniform, weight_l1: 0.0, weight_l2: 0.0,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
- {type: batch_norm, momentum: 0.1, epsilon: 1.0e-05}
- mish
- {type: dense, units: 2, init: uniform, weight_l1: 0.0, weight_l2: 0.0,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
loss: {type: categorical_crossentropy, label_smoothing: 0.0}
optimizer: {type: adamw, learning_rate: 0.02, decay: 0.0,
  clip_norm: null, beta1: 0.9, beta2: 0.999, epsilon: 1.0e-07,
  weight_decay: 0.01}
schedule: null
training:
  epochs: 10
  batch_size: 16
  print_every: 10
  early_stopping: {metric: loss, patience: 5, min_delta: 0.0}
  average_epochs: 0.0
  class_weights: null
  threads: 1
  precision: float32
ensemble: {folds: 2}
sweep: null
