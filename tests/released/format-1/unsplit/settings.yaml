data: /srv/example/unsplit.csv
dataset-options: {}
modalities:
  wrist:
    kind: vector
    options: {}
  chest:
    kind: vector
    options: {}
devices: 4
missing-rate: 0.0
existence-rate: 1.0
head: fsm
strategy: fedmac
start: random
rounds: 3
seed: 0
completion:
  method: mask
  trust: 0.5
  text-noise: 0.0
  text-noise-scale: 1.0
  hold-out: 0.0
  train-on-pairs: false
width: 4
tokens: 1
learning-rate: 0.2
batch-size: 16
local-epochs: 1
logit-adjustment: 0.5
modality-dropout: 0.3
distillation: 0.0
masking: true
server-learning-rate: 1.0
history-rounds: 3
history-weight: 0.5
agreement-floor: 0.5
msa-temperature: 2.0
msa-models: per-set
proximal-mu: 0.01
fedrs-factor: 0.5
server-momentum: 0.9
min-nodes: 1
join-timeout: 300.0
round-timeout: 600.0
quorum: 0.5
secure-sum: true
privacy-delta: 1.0e-05
