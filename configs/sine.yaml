# One period of a sine wave: regression with two ReLU layers, on the whole set at each step.
dataset: {type: sine, samples: 1000}
split: {train: 0.8, validation: 0.1, test: 0.1}
preprocess: {features: none, target: none}
layers:
  - {type: dense, units: 64, init: {type: normal, std: 0.1}}
  - relu
  - {type: dense, units: 64, init: {type: normal, std: 0.1}}
  - relu
  - {type: dense, units: 1, init: {type: normal, std: 0.1}}
  - linear
loss: mse
optimizer: {type: adam, learning_rate: 0.005, decay: 1e-3}
training: {epochs: 10000, batch_size: full, print_every: 100}
