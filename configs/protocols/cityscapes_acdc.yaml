# Cityscapes, then ACDC one weather at a time. Give it after a method from domain_inc/.
scenario:
  datasets:
    - cityscapes
    - {name: acdc, condition: fog}
    - {name: acdc, condition: night}
    - {name: acdc, condition: rain}
    - {name: acdc, condition: snow}
