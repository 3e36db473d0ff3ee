# The paper's Table II: class-incremental learning.
methods:
  - class_inc/joint
  - class_inc/ft
  - class_inc/fe
  - class_inc/l2
  - class_inc/mas
  - class_inc/ewc
  - class_inc/cil
  - class_inc/lwf
  - class_inc/cil_replay
  - class_inc/replay32
  - class_inc/replay64
