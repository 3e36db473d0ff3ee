# Pascal VOC: 10 classes, then one at a time.
# A task has every image that shows one of its classes. Give it after a method from class_inc/.
base: ../recipes/voc.yaml
scenario:
  tasks:
    - classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow]
    - classes: [diningtable]
    - classes: [dog]
    - classes: [horse]
    - classes: [motorbike]
    - classes: [person]
    - classes: [pottedplant]
    - classes: [sheep]
    - classes: [sofa]
    - classes: [train]
    - classes: [tvmonitor]
