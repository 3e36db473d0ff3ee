# 10 classes, then one at a time, with no frame in two tasks. Give it after a method from class_inc/.
# `split: disjoint` also bars later classes from a task's frames, which on Cityscapes would leave
# the first task one frame. So rare classes take their frames, and the other tasks share the rest.
scenario:
  split: exclusive
  tasks:
    - classes: [road, sidewalk, building, wall, fence, pole, traffic light, traffic sign,
                vegetation, terrain]
    - classes: [sky]
    - classes: [person]
    - classes: [rider]
    - classes: [car]
    - classes: [truck]
      containing: [truck]
    - classes: [bus]
      containing: [bus]
    - classes: [train]
      containing: [train]
    - classes: [motorcycle]
      containing: [motorcycle]
    - classes: [bicycle]
