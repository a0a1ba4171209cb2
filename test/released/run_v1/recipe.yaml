name: tiny
out: runs
init: null
model:
  name: lqdm
  backbone: test_vit
  patch_size: null
  position_size: null
  depth: 2
  dual_blocks: 1
  queries: 6
  upscale_steps: 2
  upscale_width: 16
  masked_attention: true
  boundary_branch: true
  cross_attention: true
  cross_attention_heads: 8
  cross_attention_dropout: 0.2
  boundary_from_mask_branch: false
pretrained: false
frozen_blocks: 1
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
  boundary_weight: null
  boundary_loss: null
  boundary_thickness: null
  points: 256
optimiser:
  name: adamw
  lr: 0.0001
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
  steps: 2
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
half_file: false
credits: []
