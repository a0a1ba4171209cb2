# The default model. It carries on from the heads that ship, and also learns from its own mistakes
# and from starter_large.
extends: starter_large.yaml
model: null
heads_from: null
init: starter
keep_knowledge: false  # it sees all its data again, so there is nothing to rehearse
data:
  train:
    - {path: rooms, weight: 5}
    - {path: aisles, weight: 5}
    - {path: panorama_views, weight: 7}
    - {path: floored_rooms, weight: 4}
    - {path: scenes, weight: 26}
    - {path: wall_feet, weight: 4}
    - {path: interiors, weight: 14}
    - {path: real_halls, weight: 13}
    - {path: polished, weight: 17}
    - {path: partitions, weight: 7}
    - {path: shopfronts, weight: 16, layers: [glass]}
    - {path: glazed_rooms, weight: 12, layers: [glass]}
    - {path: doorways, weight: 6, layers: [glass]}
    - {path: ../dry_warehouses, weight: 6, format: dry}
    - {path: wet_ground, weight: 24, layers: [liquid]}
    - {path: poured, weight: 23, layers: [liquid, floor]}
    - {path: poured_water, weight: 12, layers: [liquid]}
    - {path: poured_oil, weight: 5, layers: [liquid]}
    - {path: flooded, weight: 6, layers: [liquid]}
    - {path: decoys, weight: 10, layers: [liquid, floor]}
    - {path: fixtures, weight: 5, layers: [liquid]}
    - {path: mistakes, weight: 10}
    - {path: taught, weight: 10}
trainer: {steps: 2000}
marking: {liquid: {threshold: 0.3, core: 0.7}}
credits: []
