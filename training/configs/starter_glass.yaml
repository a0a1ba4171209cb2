# The starter's glass head, added to the result of starter.yaml.
extends: starter.yaml
model: null
init: runs/starter/001/model.safetensors
data:
  train:
    - {path: rooms, layers: [glass], weight: 14, views: 1}
    - {path: aisles, layers: [glass], weight: 6, views: 1}
    - {path: panorama_views, layers: [glass], weight: 10, views: 1}
    - {path: shopfronts, layers: [glass], weight: 16, views: 6}
    - {path: glazed_rooms, layers: [glass], weight: 14, views: 4}
    - {path: doorways, layers: [glass], weight: 7, views: 4}
    - {path: wet_ground, layers: [glass], weight: 2, views: 2}
    - {path: scenes, layers: [glass], weight: 27, views: 1}
    - {path: poured, layers: [glass], weight: 4, views: 1}
    - {path: wall_feet, layers: [glass], weight: 2, views: 1}
  val: [{path: ../glass_photos, layers: [glass]}]
trainer: {steps: 1000}
keep_knowledge: false  # this head knows nothing yet
keep_views: {glass: 60}
