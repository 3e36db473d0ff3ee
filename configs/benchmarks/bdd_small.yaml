# The class-incremental protocol on BDD100K at 144×256, from scratch: for a GPU.
scenario:
  datasets: [bdd100k]
  height: 144
model:
  pretrained: none
train:
  epochs: 50
  batch_size: 16
  crop: [144, 256]
  scale: [1, 1.5]
  optimizer: adamw
  lr: 6e-3
  weight_decay: 0.05
  patience: null
