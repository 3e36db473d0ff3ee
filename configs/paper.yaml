# What all of the paper's experiments share. The rest of its recipe is `train`'s defaults.
model:
  name: erfnet
  pretrained: imagenet
