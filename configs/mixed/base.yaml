# Our mixed protocol: the second task brings a new domain and new classes together.
base: ../domain_inc/base.yaml
scenario:
  tasks:
    - classes: [road, sidewalk, building, wall, vegetation, terrain, sky,
                truck, bus, train, motorcycle, bicycle]
    - classes: [fence, pole, traffic light, traffic sign, person, rider, car]
