# The model that ships in the package. docs/models.md says how to lay out its data.
model:
  name: lqdm
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  depth: 11
  dual_blocks: 2
  queries: 8
  upscale_width: 64
  masked_attention: false
  cross_attention_dropout: 0.1
frozen_blocks: 9
class_names: [background, liquid]
preprocessing: {protocol: frame, size: [224, 294]}
data:
  root: data
  cache: runs/cache
  train:
    - {path: puddles, weight: 0.35, views: 3}
    - {path: dry_warehouses, format: dry, weight: 0.12, views: 2}
    - {path: scenes, weight: 0.53, views: 1}
  val: [{path: puddles}, {path: dry_warehouses, format: dry}, {path: scenes}]
  augment: {scale: [0.45, 1.0], brightness: 0.3, contrast: 0.3, saturation: 0.4, hue: 0.03}
loss: {boundary_weight: 20, points: 2048}
optimiser: {lr: 1.0e-3, backbone_lr: 2.0e-4, clip_norm: 1.0, head_warmup: 0.02, backbone_warmup: 0.04}
trainer: {steps: 1500, batch_size: 6, checkpoint_every: 100, validate_every: 8}
half_file: true
credits:
  - "Backbone: DINOv2 ViT-S/14 with registers, Meta AI, Apache-2.0."
  - >-
    Puddles (origin inferred; reported as CC BY 4.0): photos from Bhutad and Patil, "Stagnant Water
    and Wet Surface", doi:10.17632/y6zyrnxbfm.4; polygons from Hanyang University,
    "puddle-segmentation", Roboflow Universe.
  - "Dry warehouses: LOCO, TU Munich, CC0, through robot-potk5's industry_dataset3, CC BY 4.0."
  - "Rendered scenes: panoramas from Poly Haven and textures from ambientCG and Poly Haven, CC0."
