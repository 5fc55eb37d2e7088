# The FAENN paper's study of the embeddings' size, the activation and the optimiser.
title: FAENN's size, activation and optimiser
datasets:
  criteo: {data.preset: criteo}
  avazu: {data.preset: avazu}
settings: {model.name: faenn}
models:
  size_10_relu_adam:
  size_4: {model.embedding_dim: 4}
  size_8: {model.embedding_dim: 8}
  size_16: {model.embedding_dim: 16}
  tanh: {model.activation: tanh}
  sigmoid: {model.activation: sigmoid}
  adagrad: {train: {optimizer: adagrad, learning_rate: 0.01}}
  rmsprop: {train.optimizer: rmsprop}
  sgd: {train: {optimizer: sgd, learning_rate: 0.01}}
claims:
  - {model: size_8, beats: [size_4, size_10_relu_adam, size_16]}
output: runs/suites/faenn_study
