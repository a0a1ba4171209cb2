# starter_large, and the starter's second look. docs/models.md says how to make the data.
model:
  name: trio
  backbone: vit_base_patch14_reg4_dinov2.lvd142m
  taps: [3, 6, 9, 12]
  dual_blocks: 2
  queries: 4
  upscale_width: 32
  masked_attention: false
  cross_attention_heads: 2
  cross_attention_dropout: 0.1
  dropout: 0.2
heads_from: starter_small
class_names: [background, liquid]
preprocessing: {protocol: frame, size: [224, 294]}
data:
  root: data/starter
  train:
    - {path: rooms, weight: 9}
    - {path: aisles, weight: 5}
    - {path: panorama_views, weight: 7}
    - {path: floored_rooms, weight: 6}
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
    - {path: poured, weight: 19, layers: [liquid, floor]}
    - {path: poured_water, weight: 8, layers: [liquid]}
    - {path: poured_oil, weight: 3, layers: [liquid]}
    - {path: flooded, weight: 6, layers: [liquid]}
    - {path: decoys, weight: 10, layers: [liquid, floor]}
    - {path: fixtures, weight: 5, layers: [liquid]}
  val:
    - {path: ../puddles}
    - {path: ../dry_warehouses}
    - {path: ../glass_photos, layers: [glass]}
  augment:
    {scale: [0.5, 1.0], brightness: 0.3, contrast: 0.3, saturation: 0.4, hue: 0.03, mosaic: 0.35, degrade: 0.2}
loss: {boundary_weight: 10, points: 1024, mark_weight: 2}
optimiser: {lr: 5.0e-4, clip_norm: 4.0, head_warmup: 0.03}
trainer: {steps: 1200, batch_size: 8, checkpoint_every: 250, validate_every: 8}
marking:
  liquid: {threshold: 0.25, core: 0.65}
  glass: {threshold: 0.15, core: 0.9, core_area: 0.005}
keep_views: {liquid: 240, glass: 60, floor: 40}
half_file: true
credits:
  - "Backbone: DINOv2 ViT-B/14 with registers, Meta AI, Apache-2.0."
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
