# The class-incremental protocol on BDD100K at 72×128, from scratch: minutes on a CPU.
# So short a training underfits, hence no dropout and no zoom.
scenario:
  datasets: [bdd100k]
  height: 72
model:
  pretrained: none
  dropout: 0
  zero_init: true
train:
  epochs: 5
  batch_size: 8
  crop: [72, 128]
  scale: [1, 1]
  optimizer: adamw
  lr: 4e-3
  warmup: 0.03
  betas: [0.9, 0.99]
  weight_decay: 0.05
  patience: null
