# Picks each method's learning rate, and MSA's temperature, on the validation sequences.
experiment: ../ur-fall.yaml
settings: {start: random}
variants:
  zero-filled FedAvg: {strategy: fedavg, head: concat, masking: false, modality-dropout: 0, logit-adjustment: 0}
  zero-filled FedProx: {strategy: fedprox, head: concat, masking: false, modality-dropout: 0, logit-adjustment: 0}
  zero-filled FedCor: {strategy: fedcor, participation: 0.8, head: concat, masking: false, modality-dropout: 0, logit-adjustment: 0}
  AutoFed-style: {strategy: autofed, head: autoencoder, modality-dropout: 0, logit-adjustment: 0}
  FedInMM-style: {strategy: fedavg, head: gated, modality-dropout: 0, logit-adjustment: 0}
  masked FedAvg with dropout: {strategy: fedavg, head: fsm}
  hypergraph + MSA, T 1: {msa-temperature: 1}
  hypergraph + MSA, T 0.5: {msa-temperature: 0.5}
  hypergraph + MSA, T 2: {msa-temperature: 2}
  hypergraph + MSA, distilled: {msa-temperature: 1, distillation: 0.5}
grid:
  learning-rate: [0.05, 0.2]
seeds: 3
