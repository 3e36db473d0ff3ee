# The same tasks, but none has a frame that shows a class of a later one.
base: 14-1_overlapped.yaml
scenario:
  split: disjoint
