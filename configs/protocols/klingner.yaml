# Klingner et al.'s split by city. Give it after a method: --config class_inc/cil --config protocols/klingner
# Erfurt is in no task.
scenario:
  datasets: [cityscapes]
  tasks:
    - classes: [road, sidewalk, vegetation, terrain, sky]
      prefixes: [hanover, aachen, strasbourg, dusseldorf]
    - classes: [building, wall, fence, pole, traffic light, traffic sign]
      prefixes: [jena, monchengladbach, ulm, tubingen, bochum, hamburg, weimar]
    - classes: [person, rider, car, truck, bus, train, motorcycle, bicycle]
      prefixes: [zurich, darmstadt, bremen, cologne, stuttgart, krefeld]
