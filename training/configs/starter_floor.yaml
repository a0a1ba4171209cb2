# The starter's floor head, added to the result of starter_glass.yaml.
extends: starter.yaml
model: null
init: runs/starter_glass/001/model.safetensors
data:
  train:
    - {path: rooms, layers: [floor], weight: 14, views: 1}
    - {path: aisles, layers: [floor], weight: 7, views: 1}
    - {path: panorama_views, layers: [floor], weight: 14, views: 1}
    - {path: floored_rooms, layers: [floor], weight: 14, views: 2}
    - {path: shopfronts, layers: [floor], weight: 2, views: 6}
    - {path: wet_ground, layers: [floor], weight: 3, views: 2}
    - {path: scenes, layers: [floor], weight: 36, views: 1}
    - {path: poured, layers: [floor], weight: 8, views: 1}
    - {path: wall_feet, layers: [floor], weight: 9, views: 1}
    - {path: decoys, layers: [floor], weight: 9, views: 1}
  val:  # the file's own scores
    - {path: ../puddles}
    - {path: ../dry_warehouses}
    - {path: ../glass_photos, layers: [glass]}
trainer: {steps: 1100}
keep_knowledge: false  # this head knows nothing yet
keep_views: {floor: 40}
