# The paper's Table III: domain-incremental learning.
methods:
  - domain_inc/joint
  - domain_inc/ft
  - domain_inc/fe
  - domain_inc/l2
  - domain_inc/mas
  - domain_inc/ewc
  - domain_inc/lwf
  - domain_inc/replay32
  - domain_inc/replay64
  - domain_inc/lwf_replay
