# The network, training and scoring of published results on Pascal VOC, as in PLOP's code.
# The protocols named voc_* add their tasks to this.
scenario:
  datasets: [voc]
  background: background
  split: overlapped
  holdout: 0
  score_images: seen
  score_size: 512
model:
  name: deeplabv3
  depth: 101
  output_stride: 16
  pretrained: imagenet
train:
  optimizer: sgd
  momentum: 0.9
  lr: 0.01
  lr_power: 0.9
  weight_decay: 1e-4
  batch_size: 24
  epochs: 30
  crop: [512, 512]
  area: [0.5, 2]
  patience: null
  later:
    lr: 0.001
