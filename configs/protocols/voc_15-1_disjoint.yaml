# The same tasks, but none has an image that shows a class of a later one.
base: voc_15-1_overlapped.yaml
scenario:
  split: disjoint
