# The default model. It carries on from the heads that ship, on starter_large.yaml's data.
extends: starter_large.yaml
model: null
heads_from: null
init: starter
keep_knowledge: false  # it sees all its data again, so there is nothing to rehearse
optimiser: {lr: 7.0e-4}
trainer: {steps: 3000}
credits: []
