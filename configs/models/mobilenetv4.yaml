# MobileNetV4 from ImageNet, fine-tuned under a feature pyramid.
# Every setting is given, so that none is left over from another timm encoder.
model:
  name: timm
  encoder: mobilenetv4_conv_small.e2400_r224_in1k
  pretrained: imagenet
  freeze: false
  stages: null
  blocks: null
  enlarge: 1
  decoder: fpn
  width: 128
