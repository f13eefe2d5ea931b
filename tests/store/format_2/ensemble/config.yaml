dataset:
  type: null
  samples: null
  classes: null
  noise: null
  path: ../prices.csv
  target: sold
  task: classification
  positive: 'yes'
  weight: null
  exposure: null
  keep_outliers: false
  drop: [price]
  exact: []
  columns: {area: number, town: category, note: text}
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
- type: category_embedding
  levels: [11, 5]
  size: 1
  std: 0.1
  weight_l2: 0.0
  learning_rate_factor: 1.0
- {type: dense, units: 2, init: uniform, weight_l1: 0.0, weight_l2: 0.0,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
loss: {type: categorical_crossentropy, label_smoothing: 0.0}
optimizer: {type: adam, learning_rate: 0.05, decay: 0.0, clip_norm: null,
  beta1: 0.9, beta2: 0.999, epsilon: 1.0e-07}
schedule: null
training: {epochs: 6, batch_size: 32, print_every: 10, early_stopping: null,
  average_epochs: 0.0, snapshots: auto, class_weights: null,
  threads: 1, precision: float32, mode: replayed}
ensemble:
  folds: 2
  variants:
  - layers:
    - {type: dense, units: 2, init: uniform, weight_l1: 0.0,
      weight_l2: 0.0, bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
    name: means
    optimizer: null
    epochs: null
    target_means: true
  neighbours: 32
  recall: false
threshold: recall=0.9
sweep: null
