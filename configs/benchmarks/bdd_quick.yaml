# The class-incremental protocol on BDD100K at 72×128, from scratch: minutes on a CPU.
scenario:
  datasets: [bdd100k]
  height: 72
model:
  pretrained: none
train:
  epochs: 6
  batch_size: 8
  crop: [72, 128]
  scale: [1, 1.25]
  optimizer: adamw
  lr: 3e-3
  weight_decay: 0.05
  patience: null
