dataset:
  type: null
  samples: null
  classes: null
  noise: null
  path: ../kernel_ridge.train.csv
  target: churn
  task: classification
  positive: '1'
  weight: null
  exposure: null
  keep_outliers: false
  drop: []
  exact: []
  columns: {a: number, b: number}
  header: true
  separator: null
  encoding: utf-8
  missing: []
  decimal: null
  day_first: null
  sheet: null
  size: null
  channels: null
seed: 0
split: {train: 0.8, validation: 0.1, test: 0.1, kind: stratified,
  column: null, validation_path: null, test_path: null}
preprocess: {features: standard, target: standard, trend: false}
preset: null
layers:
- {type: dense, units: 3, init: uniform, weight_l1: 0.0, weight_l2: 0.0,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
- tanh
- {type: dense, units: 2, init: uniform, weight_l1: 0.0, weight_l2: 0.0,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
loss: {type: categorical_crossentropy, label_smoothing: 0.0}
optimizer: {type: adam, learning_rate: 0.05, decay: 0.0, clip_norm: null,
  beta1: 0.9, beta2: 0.999, epsilon: 1.0e-07}
schedule: null
training: {epochs: 6, batch_size: 32, print_every: 10, early_stopping: null,
  average_epochs: 0.0, snapshots: 0, class_weights: null,
  threads: 1, precision: float32, mode: replayed}
ensemble:
  folds: 2
  variants: []
  neighbours: 32
  recall: true
threshold: null
sweep: null
