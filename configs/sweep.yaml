# For `nnet sweep`: a grid of 36 small networks on the handwritten digits.
dataset: digits
layers:
  - {type: dense, units: 64}
  - relu
  - {type: dropout, rate: 0.1}
  - {type: dense, units: 10}
  - softmax
optimizer: {type: adam, learning_rate: 0.003}
training: {epochs: 30, batch_size: 64}
sweep:
  parameters:
    # A range such as {low: 1e-4, high: 0.1, log: true} makes it a TPE search instead.
    optimizer.learning_rate: [0.001, 0.003, 0.01, 0.03]
    layers.0.units: [32, 64, 128]
    layers.2.rate: [0, 0.2, 0.4]
