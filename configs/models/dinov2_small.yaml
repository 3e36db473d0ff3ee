# DINOv2-small, frozen, under a linear head. For small images, add model.enlarge=2.
# Every setting is given, so that none is left over from another timm encoder.
model:
  name: timm
  encoder: vit_small_patch14_reg4_dinov2.lvd142m
  pretrained: imagenet
  freeze: true
  stages: null
  blocks: [7, 11]
  enlarge: 1
  decoder: linear
  width: 256
