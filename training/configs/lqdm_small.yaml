# LQDM for a robot's own computer: ViT-S, and the whole frame in one pass. Trains on LQDS.
extends: lqdm_lqds.yaml
model:
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  patch_size: null
  position_size: null
  dual_blocks: 3
  queries: 32
  upscale_width: 128
preprocessing:
  protocol: frame
  size: [336, 448]
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
loss: {boundary_weight: null}  # the paper's 2 per query
trainer: {epochs: 32, device_batch_size: 16}
credits: ["Backbone: DINOv2, Meta AI, Apache-2.0.", "Data: LQDS, by the authors of LQDM."]
