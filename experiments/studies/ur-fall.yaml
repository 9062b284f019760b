# FedHyperM's comparison and ablations, at the learning rates that ur-fall-tuning.yaml ranks first.
experiment: ../ur-fall.yaml
settings: {start: random}
variants:
  hypergraph + MSA: {}
  no hypergraph (concat + MSA): {head: concat}
  no MSA (hypergraph + FedMAC): {strategy: fedmac}
  masked FedAvg with dropout: {strategy: fedavg, head: fsm, learning-rate: 0.05}
  zero-filled FedAvg: {strategy: fedavg, head: concat, masking: false, modality-dropout: 0, logit-adjustment: 0, learning-rate: 0.05}
  zero-filled FedProx: {strategy: fedprox, head: concat, masking: false, modality-dropout: 0, logit-adjustment: 0, learning-rate: 0.05}
  zero-filled FedCor: {strategy: fedcor, participation: 0.8, head: concat, masking: false, modality-dropout: 0, logit-adjustment: 0, learning-rate: 0.05}
  AutoFed-style: {strategy: autofed, head: autoencoder, modality-dropout: 0, logit-adjustment: 0}
  FedInMM-style: {strategy: fedavg, head: gated, modality-dropout: 0, logit-adjustment: 0, learning-rate: 0.05}
grid:
  existence-rate: [0.5, 0.7, 0.8]
seeds: 5
