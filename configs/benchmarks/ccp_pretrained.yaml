# VOC's 15-1 on Clothing Co-Parsing at a height of 144, with a pretrained encoder: minutes on a CPU.
base: ../protocols/ccp_15-1_overlapped.yaml
scenario:
  height: 144
model:
  name: timm
  encoder: resnet18.a1_in1k
  pretrained: imagenet
  stages: 3
  decoder: segformer
  width: 64
train:
  epochs: 8
  batch_size: 8
  crop: [144, 96]
  scale: [1, 1]
  optimizer: adamw
  lr: 2e-3
  warmup: 0.03
  betas: [0.9, 0.99]
  weight_decay: 0.05
  patience: null
  # As on VOC, all methods go on at one lower rate. VOC's tenth is too low for tasks this short.
  later:
    lr: 1e-3
    epochs: 4
