# The class-incremental protocol on BDD100K at 72×128, with a pretrained encoder: minutes on a CPU.
scenario:
  datasets: [bdd100k]
  height: 72
model:
  name: timm
  encoder: resnet18.a1_in1k
  pretrained: imagenet
  stages: 3
  enlarge: 1.5
  decoder: segformer
  width: 64
train:
  epochs: 2
  batch_size: 8
  crop: [72, 128]
  scale: [1, 1]
  optimizer: adamw
  lr: 2e-3
  warmup: 0.03
  betas: [0.9, 0.99]
  weight_decay: 0.05
  class_weights: 1.02
  patience: null
