# 10 classes, then one at a time. A task has every frame that shows one of its classes.
# Give it after a method from class_inc/.
scenario:
  split: overlapped
  tasks:
    - classes: [road, sidewalk, building, wall, fence, pole, traffic light, traffic sign,
                vegetation, terrain]
    - classes: [sky]
    - classes: [person]
    - classes: [rider]
    - classes: [car]
    - classes: [truck]
    - classes: [bus]
    - classes: [train]
    - classes: [motorcycle]
    - classes: [bicycle]
