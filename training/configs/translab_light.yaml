# A TransLab that trains and runs on a CPU, here on the starter's puddles. For glass:
#   data.root=data/Trans10K data.train.0.path=. data.val.0.path=.
model: {name: translab, backbone: resnet18.a1_in1k, width: 64}
preprocessing: {protocol: squeeze, size: [192, 192]}
data:
  root: data
  train: [{path: puddles}]
  val: [{path: puddles}]
  augment: {scale: [0.6, 1.0], contrast: 0.3, saturation: 0.3, hue: 0.02}
loss: {boundary_thickness: 4}
optimiser: {lr: 2.0e-3, backbone_lr: 6.0e-4, head_warmup: 0.02, backbone_warmup: 0.03}
trainer: {steps: 600, batch_size: 8, checkpoint_every: 100, validate_every: 3}
credits: ["Backbone: ResNet-18, trained on ImageNet."]
