# VOC's 15-1 on Clothing Co-Parsing, in VOC's layout with its tags merged into 20 classes.
# It sets no model or recipe. Give it after a method from class_inc/.
scenario:
  datasets:
    - name: voc
      title: ccp
      root: ccp
      classes: [background, skin, hair, shoes, sunglasses, belt, blouse, shirt, t-shirt, sweater,
                blazer, suit, scarf, hat, stockings, coat, pants, jeans, skirt, dress, bag]
  background: background
  split: overlapped
  tasks:
    - classes: [skin, hair, shoes, sunglasses, belt, blouse, shirt, t-shirt, sweater, blazer,
                suit, scarf, hat, stockings, coat]
    - classes: [pants]
    - classes: [jeans]
    - classes: [skirt]
    - classes: [dress]
    - classes: [bag]
