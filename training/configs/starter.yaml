# The model that ships in the package: its liquid head. starter_glass.yaml and starter_floor.yaml
# follow. docs/models.md says how to make the data.
model:
  name: trio
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  taps: [3, 6, 9, 12]
  dual_blocks: 2
  queries: 4
  upscale_width: 32
  masked_attention: false
  cross_attention_heads: 2
  cross_attention_dropout: 0.1
  dropout: 0.25
class_names: [background, liquid]
preprocessing: {protocol: frame, size: [224, 294]}
data:
  root: data/starter
  cache: runs/cache
  train:
    - {path: rooms, layers: [liquid], weight: 6, views: 1}
    - {path: aisles, layers: [liquid], weight: 2, views: 1}
    - {path: ../dry_warehouses, format: dry, weight: 8, views: 2}
    - {path: panorama_views, layers: [liquid], weight: 5, views: 1}
    - {path: floored_rooms, layers: [liquid], weight: 3, views: 2}
    - {path: wet_ground, layers: [liquid], weight: 27, views: 3}
    - {path: scenes, layers: [liquid], weight: 35, views: 1}
    - {path: poured, layers: [liquid], weight: 24, views: 1}
    - {path: poured_water, layers: [liquid], weight: 7, views: 1}
    - {path: poured_oil, layers: [liquid], weight: 3, views: 1}
    - {path: flooded, layers: [liquid], weight: 6, views: 1}
    - {path: wall_feet, layers: [liquid], weight: 5, views: 1}
    - {path: decoys, layers: [liquid], weight: 12, views: 1}
  val:
    - {path: ../puddles}
    - {path: ../dry_warehouses}
  augment: {scale: [0.5, 1.0], brightness: 0.3, contrast: 0.3, saturation: 0.4, hue: 0.03}
loss: {boundary_weight: 10, points: 2048}
optimiser: {lr: 1.0e-3, clip_norm: 2.0, head_warmup: 0.03}
trainer: {steps: 2500, batch_size: 8, checkpoint_every: 250, validate_every: 5}
marking: {liquid: {threshold: 0.35, core: 0.8}, glass: {threshold: 0.4}}
keep_views: {liquid: 240}
half_file: true
credits:
  - "Backbone: DINOv2 ViT-S/14 with registers, Meta AI, Apache-2.0."
  - >-
    Puddles (origin inferred; reported as CC BY 4.0): photos from Bhutad and Patil, "Stagnant Water
    and Wet Surface", doi:10.17632/y6zyrnxbfm.4; polygons from Hanyang University,
    "puddle-segmentation", Roboflow Universe.
  - "Dry warehouses: LOCO, TU Munich, CC0, through robot-potk5's industry_dataset3, CC BY 4.0."
  - "Dry halls: trigon5990's conesandcubes, Roboflow Universe, CC BY 4.0."
  - "Rooms and shopfronts: Open Images V4 and COCO, CC BY 2.0; training/labels lists each photo."
  - "Panoramas from Poly Haven, and textures from ambientCG and Poly Haven, CC0."
  - >-
    Rugs: Sweet Home 3D's furniture libraries, CC BY 3.0, by Andrew Kator and Jennifer Legaz, and
    Scopia Visual Interfaces Systems.
