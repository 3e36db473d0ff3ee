# The field's table on Pascal VOC. For one protocol, add protocols=protocols/voc_15-1_overlapped.
methods:
  - class_inc/joint
  - class_inc/ft
  - class_inc/mib
  - class_inc/plop
  - class_inc/mib_ewf
  - class_inc/dkd
protocols:
  - protocols/voc_19-1_overlapped
  - protocols/voc_19-1_disjoint
  - protocols/voc_15-5_overlapped
  - protocols/voc_15-5_disjoint
  - protocols/voc_15-1_overlapped
  - protocols/voc_15-1_disjoint
  - protocols/voc_10-1_overlapped
