# Every method on new classes in a new domain.
methods:
  - mixed/joint
  - mixed/ft
  - mixed/fe
  - mixed/l2
  - mixed/mas
  - mixed/ewc
  - mixed/cil
  - mixed/lwf
  - mixed/cil_replay
  - mixed/replay32
  - mixed/replay64
  - mixed/mib
  - mixed/plop
  - mixed/mosaic
