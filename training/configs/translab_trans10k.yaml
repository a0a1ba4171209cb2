# TransLab on Trans10K, as published. data.root holds train, validation and test, zipped or not.
model: {name: translab, backbone: resnet50.tv_in1k}
preprocessing: {protocol: squeeze, size: [512, 512]}
data:
  root: data/Trans10K
  train: [{path: ., format: trans10k}]
  val: [{path: ., format: trans10k}]
  augment: {geometry: squeeze, flip: false, brightness: 0, contrast: 0, saturation: 0, hue: 0}
  workers: 4
loss: {boundary_weight: 5, boundary_loss: dice, boundary_thickness: 8}
optimiser: {name: sgd, lr: 0.02, weight_decay: 0.0005, head_warmup: 0, backbone_warmup: 0}
trainer: {epochs: 16, batch_size: 64, device_batch_size: 8, checkpoint_every: 80}
credits: ["Backbone: ResNet-50, trained on ImageNet.", "Data: Trans10K, by the authors of TransLab."]
