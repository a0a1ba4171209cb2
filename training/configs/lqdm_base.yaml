# LQDM for a robot with a GPU: ViT-B, and the whole frame in one pass. Trains on LQDS.
extends: lqdm_small.yaml
model: {backbone: vit_base_patch14_reg4_dinov2.lvd142m, upscale_width: 256}
preprocessing: {size: [420, 560]}
trainer: {device_batch_size: 8}
