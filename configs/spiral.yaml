# Three interleaved spirals. Dropout and an L2 penalty keep the network from fitting the noise.
dataset: {type: spiral, samples: 300, classes: 3}
layers:
  - {type: dense, units: 64, weight_l2: 1e-4, bias_l2: 1e-4}
  - relu
  - {type: dense, units: 64, weight_l2: 1e-4, bias_l2: 1e-4}
  - relu
  - {type: dropout, rate: 0.1}
  - {type: dense, units: 3}
  - softmax
loss: categorical_crossentropy
optimizer: {type: adam, learning_rate: 0.02, decay: 1e-3}
training: {epochs: 1000, batch_size: full, print_every: 100}
