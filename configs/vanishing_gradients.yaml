# Lesson: a sigmoid's slope is at most 1/4, so the gradient shrinks at each one on its way back.
# Cure: layers.1=tanh layers.3=tanh layers.5=tanh layers.7=tanh layers.9=tanh
dataset: {type: xor, samples: 200, noise: 0.2}
layers:
  - {type: dense, units: 8}
  - sigmoid
  - {type: dense, units: 8}
  - sigmoid
  - {type: dense, units: 8}
  - sigmoid
  - {type: dense, units: 8}
  - sigmoid
  - {type: dense, units: 8}
  - sigmoid
  - {type: dense, units: 2}
  - softmax
optimizer: {type: sgd, learning_rate: 0.05}
training: {epochs: 200, batch_size: 32, print_every: 20}
