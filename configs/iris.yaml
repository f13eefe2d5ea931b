# Three species of iris from four measurements: a small sigmoid network, one row at a time.
seed: 0
dataset: iris
split: {train: 0.8, validation: 0.1, test: 0.1}
preprocess: {features: none}
layers:
  - {type: dense, units: 6, init: {type: normal, std: 1.0}}
  - sigmoid
  - {type: dense, units: 6, init: {type: normal, std: 1.0}}
  - sigmoid
  - {type: dense, units: 3, init: {type: normal, std: 1.0}}
  - softmax
loss: categorical_crossentropy
optimizer: {type: sgd, learning_rate: 0.02}
training: {epochs: 300, batch_size: 1, print_every: 25}
