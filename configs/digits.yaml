# Handwritten digits of 8 by 8 pixels: batch norm, dropout and a cosine schedule.
dataset: digits
layers:
  - {type: dense, units: 128}
  - batch_norm
  - relu
  - {type: dropout, rate: 0.2}
  - {type: dense, units: 64}
  - relu
  - {type: dense, units: 10}
  - softmax
loss: categorical_crossentropy
optimizer: {type: adam, learning_rate: 0.005}
schedule: cosine
training: {epochs: 40, batch_size: 64, print_every: 5}
