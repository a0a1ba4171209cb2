# Any model file, on your own photos and classes:
#   python training/train.py --config training/configs/finetune.yaml data.root=MY_DATASET
init: starter
data:
  root: data/mine
  train: [{path: .}]
  val: [{path: .}]
  augment: {scale: [0.5, 1.0], brightness: 0.3, contrast: 0.3, saturation: 0.4, hue: 0.03}
loss: {points: 4096}
optimiser: {lr: 2.0e-4, backbone_lr: 5.0e-5, clip_norm: 1.0, head_warmup: 0.05, backbone_warmup: 0.05}
trainer: {steps: 300, batch_size: 8, checkpoint_every: 50, validate_every: 2}
