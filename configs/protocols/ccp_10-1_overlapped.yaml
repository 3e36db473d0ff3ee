# The same dataset with 10 classes, then one at a time.
base: ccp_15-1_overlapped.yaml
scenario:
  tasks:
    - classes: [skin, hair, shoes, sunglasses, belt, blouse, shirt, t-shirt, sweater, blazer]
    - classes: [suit]
    - classes: [scarf]
    - classes: [hat]
    - classes: [stockings]
    - classes: [coat]
    - classes: [pants]
    - classes: [jeans]
    - classes: [skirt]
    - classes: [dress]
    - classes: [bag]
