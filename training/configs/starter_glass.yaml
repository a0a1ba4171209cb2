# After starter.yaml: a short run for the glass head alone, mostly on real photos.
extends: starter.yaml
data:
  train:
    - {path: shopfronts, weight: 30, layers: [glass]}
    - {path: glazed_rooms, weight: 18, layers: [glass]}
    - {path: taught, weight: 18, layers: [glass]}
    - {path: doorways, weight: 10, layers: [glass]}
    - {path: partitions, weight: 7, layers: [glass]}
    - {path: polished, weight: 5, layers: [glass]}
    - {path: scenes, weight: 12, layers: [glass]}
  augment: {mosaic: 0, degrade: 0.1}
optimiser: {lr: 3.0e-4}
trainer: {steps: 250}
