dataset: {path: ../exposure.train.csv, target: claims, task: regression,
  weight: years}
layers:
- {type: dense, units: 3}
- tanh
- {type: dense, units: 1}
training: {epochs: 3, threads: 1}
