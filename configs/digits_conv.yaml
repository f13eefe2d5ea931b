# Handwritten digits as pictures of 8 by 8 pixels: two convolutions, pooling and a dense layer.
dataset: digits
layers:
  - {type: conv2d, filters: 16}
  - relu
  - {type: conv2d, filters: 32}
  - relu
  - max_pool
  - flatten
  - {type: dropout, rate: 0.3}
  - {type: dense, units: 10}
  - softmax
loss: categorical_crossentropy
optimizer: {type: adam, learning_rate: 0.005}
schedule: cosine
training: {epochs: 20, batch_size: 32, print_every: 5}
