# Lesson: a large network memorises a few noisy rows. Training loss falls as validation loss rises.
# Cure: training.early_stopping.patience=50
dataset: {type: moons, samples: 150, noise: 0.35}
split: {train: 0.3, validation: 0.5, test: 0.2}
layers:
  - {type: dense, units: 64}
  - relu
  - {type: dense, units: 64}
  - relu
  - {type: dense, units: 2}
  - softmax
optimizer: {type: adam, learning_rate: 0.005}
training: {epochs: 1000, batch_size: full, print_every: 100}
