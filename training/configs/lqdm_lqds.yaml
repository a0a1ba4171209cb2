# LQDM on LQDS, as published. data.root is Liquid.zip, or the folder that it unpacks to.
model:
  name: lqdm
  backbone: vit_so400m_patch16_siglip_gap_512.v2_webli
  patch_size: 16
  position_size: 512
  dual_blocks: 4
  queries: 100
  cross_attention_dropout: 0.2
preprocessing: {protocol: windows, size: [512, 512], mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
data:
  root: data/Liquid.zip
  train: [{path: ., format: lqds}]
  val: [{path: ., format: lqds}]
  augment: {geometry: scale_jitter, scale: [0.5, 2.0]}
  workers: 4
loss: {boundary_weight: 200, boundary_loss: bce}
optimiser:
  lr: 1.0e-4
  layer_decay: 0.8
  weight_decay: 0.05
  clip_norm: 0.01
  head_warmup: 0.12  # 500 and 1,000 of 4,200 steps
  backbone_warmup: 0.24
trainer: {epochs: 16, batch_size: 16, device_batch_size: 4}
credits: ["Backbone: SigLIP 2, Google, Apache-2.0.", "Data: LQDS, by the authors of LQDM."]
