# The field's table on ADE20K. PLOP and DKD have their authors' weights for this dataset.
methods:
  - class_inc/joint
  - class_inc/ft
  - class_inc/mib
  - config: class_inc/plop
    grid:
      strategies.0.weight: [0.001]
      strategies.0.logit_share: [0.01]
  - class_inc/mib_ewf
  - config: class_inc/dkd
    grid:
      strategies.0.first_positive_weight: [35]
      strategies.0.positive_weight: [35]
protocols:
  - protocols/ade20k_100-50_overlapped
  - protocols/ade20k_100-10_overlapped
  - protocols/ade20k_100-5_overlapped
