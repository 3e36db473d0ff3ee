# The paper's Table I: model size and forgetting.
methods:
  - domain_inc/joint
  - domain_inc/ft
grid:
  model.name: [deeplabv3, erfnet]
