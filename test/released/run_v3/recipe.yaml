name: tiny
out: runs
init: null
model:
  dual_blocks: 1
  queries: 6
  upscale_steps: 2
  upscale_width: null
  masked_attention: false
  boundary_branch: true
  cross_attention: true
  cross_attention_heads: 8
  cross_attention_dropout: 0.2
  boundary_from_mask_branch: false
  name: trio
  backbone: test_vit
  taps:
  - 1
  width: 32
  glass_blocks: 1
  floor_blocks: 1
  dropout: 0.1
pretrained: false
frozen_blocks: null
class_names: null
preprocessing:
  protocol: frame
  size:
  - 64
  - 64
  mean:
  - 0.485
  - 0.456
  - 0.406
  std:
  - 0.229
  - 0.224
  - 0.225
marking:
  liquid:
    threshold: 0.35
    core: 0.6
data:
  root: .
  train:
  - path: set
    split: null
    format: auto
    mask_folder: null
    rename: {}
    hard_list: null
    skip_bad_labels: false
    layers: null
    weight: null
    views: 4
  val: []
  augment:
    geometry: crop
    scale:
    - 0.4
    - 1.0
    flip: true
    brightness: 0.125
    contrast: 0.5
    saturation: 0.5
    hue: 0.05
  workers: 0
  cache: null
loss:
  boundary_weight: 1.0
  boundary_loss: null
  boundary_thickness: null
  points: 256
optimiser:
  name: adamw
  lr: 0.004
  backbone_lr: null
  layer_decay: 1.0
  weight_decay: 0.05
  momentum: 0.9
  clip_norm: null
  poly_power: 0.9
  head_warmup: 0.06
  backbone_warmup: 0.12
  anneal:
  - 0.2
  - 0.9
trainer:
  steps: 40
  epochs: null
  batch_size: 4
  device_batch_size: null
  accelerator: cpu
  devices: auto
  nodes: 1
  precision: 32-true
  checkpoint_every: 2
  validate_every: 4
  seed: 0
keep_knowledge: true
keep_views:
  liquid: 5
half_file: true
credits: []
