# The quick look: starter_small, and the first half of starter. It carries on from the heads that
# ship, and also learns from panes seen from near.
extends: starter_large.yaml
model: null
heads_from: null
init: starter_small
keep_knowledge: false  # it sees all its data again, so there is nothing to rehearse
# One patch fewer each way, and it hits under 80% of spills at 3% false alarms.
preprocessing: {protocol: frame, size: [140, 196]}
data:
  train:
    - {path: rooms, weight: 7}
    - {path: aisles, weight: 5}
    - {path: panorama_views, weight: 9}
    - {path: floored_rooms, weight: 5}
    - {path: scenes, weight: 18}
    - {path: wall_feet, weight: 3}
    - {path: interiors, weight: 10}
    - {path: real_halls, weight: 10}
    - {path: polished, weight: 19}
    - {path: partitions, weight: 6}
    - {path: near_panes, weight: 8}
    - {path: pane_crops, weight: 12, layers: [glass]}
    - {path: shopfronts, weight: 10, layers: [glass]}
    - {path: glazed_rooms, weight: 10, layers: [glass]}
    - {path: doorways, weight: 8, layers: [glass]}
    - {path: ../dry_warehouses, weight: 6, format: dry}
    - {path: wet_ground, weight: 22, layers: [liquid]}
    - {path: poured, weight: 26, layers: [liquid, floor]}
    - {path: poured_water, weight: 14, layers: [liquid]}
    - {path: poured_oil, weight: 6, layers: [liquid]}
    - {path: flooded, weight: 6, layers: [liquid]}
    - {path: decoys, weight: 10, layers: [liquid, floor]}
    - {path: fixtures, weight: 5, layers: [liquid]}
    - {path: mistakes, weight: 10}
optimiser: {lr: 1.5e-4}
trainer: {steps: 1500}
marking:
  liquid: {threshold: 0.35, core: 0.7}
  # Any lower, and glass spreads over the floor, and a pane's foot comes too near.
  glass: {threshold: 0.3, core: 0.6, core_area: 0.01}
credits: []
