# ADE20K: 100 classes, then the other 50.
# A task has every image that shows one of its classes. Give it after a method from class_inc/.
base: ../recipes/ade20k.yaml
scenario:
  tasks:
    - classes: [wall, building, sky, floor, tree, ceiling, road, bed, windowpane, grass, cabinet,
                sidewalk, person, earth, door, table, mountain, plant, curtain, chair, car, water,
                painting, sofa, shelf, house, sea, mirror, rug, field, armchair, seat, fence,
                desk, rock, wardrobe, lamp, bathtub, railing, cushion, base, box, column,
                signboard, chest of drawers, counter, sand, sink, skyscraper, fireplace,
                refrigerator, grandstand, path, stairs, runway, case, pool table, pillow,
                screen door, stairway, river, bridge, bookcase, blind, coffee table, toilet,
                flower, book, hill, bench, countertop, stove, palm, kitchen island, computer,
                swivel chair, boat, bar, arcade machine, hovel, bus, towel, light, truck, tower,
                chandelier, awning, streetlight, booth, television receiver, airplane, dirt track,
                apparel, pole, land, bannister, escalator, ottoman, bottle, buffet]
    - classes: [poster, stage, van, ship, fountain, conveyer belt, canopy, washer, plaything,
                swimming pool, stool, barrel, basket, waterfall, tent, bag, minibike, cradle,
                oven, ball, food, step, tank, trade name, microwave, pot, animal, bicycle, lake,
                dishwasher, screen, blanket, sculpture, hood, sconce, vase, traffic light, tray,
                ashcan, fan, pier, crt screen, plate, monitor, bulletin board, shower, radiator,
                glass, clock, flag]
