# ResNet-50 from ImageNet, fine-tuned under a feature pyramid.
# Every setting is given, so that none is left over from another timm encoder.
model:
  name: timm
  encoder: resnet50.tv_in1k
  pretrained: imagenet
  freeze: false
  stages: null
  blocks: null
  enlarge: 1
  decoder: fpn
  width: 256
