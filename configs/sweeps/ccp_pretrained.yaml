# The field's methods under VOC's 15-1, on ccp_pretrained.
configs: [benchmarks/ccp_pretrained]
methods:
  - class_inc/joint
  - class_inc/ft
  - class_inc/mib
  - class_inc/plop
  - class_inc/mib_ewf
  - class_inc/dkd
