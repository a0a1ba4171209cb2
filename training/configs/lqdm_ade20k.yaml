# LQDM on ADE20K, as published. data.root is ADEChallengeData2016.zip, or its folder.
extends: lqdm_lqds.yaml
data:
  root: data/ADEChallengeData2016.zip
  train: [{path: ., format: ade20k}]
  val: [{path: ., format: ade20k}]
optimiser: {head_warmup: 0.013, backbone_warmup: 0.026, anneal: [0.167, 0.833]}
trainer: {epochs: 31, checkpoint_every: 1000}  # the released recipe's length; the paper gives none
credits: ["Backbone: SigLIP 2, Google, Apache-2.0.", "Data: ADE20K, MIT CSAIL."]
