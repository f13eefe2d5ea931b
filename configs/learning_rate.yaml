# Lesson: with steps this small, the curve is still far off when the epochs run out.
# Cure: optimizer.learning_rate=0.03
# At 1, each step overshoots further than the last, and training diverges.
dataset: {type: sine, samples: 200}
layers:
  - {type: dense, units: 16}
  - tanh
  - {type: dense, units: 16}
  - tanh
  - {type: dense, units: 1}
optimizer: {type: sgd, learning_rate: 0.0001}
training: {epochs: 300, batch_size: 32, print_every: 30}
