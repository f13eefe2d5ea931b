dataset:
  type: null
  samples: null
  classes: null
  noise: null
  path: ../pictures.npz
  target: y
  task: classification
  positive: '1'
  weight: null
  exposure: null
  keep_outliers: false
  drop: []
  exact: [y]
  columns: {}
  header: true
  separator: null
  encoding: utf-8
  missing: []
  decimal: null
  day_first: null
  sheet: null
  size: [8, 8]
  channels: 1
seed: 0
split: {train: 0.6, validation: 0.2, test: 0.2, kind: stratified,
  column: null, validation_path: null, test_path: null}
preprocess: {features: standard, target: standard, trend: false}
preset: null
layers:
- {type: rescale, mean: 24.27, std: 65.03}
- random_flip
- {type: conv2d, filters: 2, size: 3, stride: 1, padding: same,
  init: uniform, weight_l2: 0.0}
- relu
- {type: max_pool, size: 4}
- flatten
- {type: dense, units: 2, init: uniform, weight_l1: 0.0, weight_l2: 0.0,
  bias_l1: 0.0, bias_l2: 0.0, learning_rate_factor: 1.0}
loss: {type: categorical_crossentropy, label_smoothing: 0.0}
optimizer: {type: adam, learning_rate: 0.05, decay: 0.0, clip_norm: null,
  beta1: 0.9, beta2: 0.999, epsilon: 1.0e-07}
schedule: null
training: {epochs: 6, batch_size: 32, print_every: 10, early_stopping: null,
  average_epochs: 0.0, snapshots: auto, class_weights: null,
  threads: 1, precision: float32, mode: replayed}
ensemble: null
threshold: null
sweep: null
