# Lesson: large steps push ReLUs below zero on every row. No gradient reaches them, so they stay.
# Cure: optimizer.learning_rate=0.01
dataset: {type: circles, samples: 200}
layers:
  - {type: dense, units: 16}
  - relu
  - {type: dense, units: 16}
  - relu
  - {type: dense, units: 2}
  - softmax
optimizer: {type: adam, learning_rate: 1}
training: {epochs: 100, batch_size: 32, print_every: 10}
