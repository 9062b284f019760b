# Yin et al.'s ablation on CrisisMMD, with FedMultimodal's FedOpt and what the local loss adds.
# For text alone, add --set 'modalities={text: text}'.
experiment: ../crisis-mmd.yaml
settings: {start: random, rounds: 100}
variants:
  FSM + FedMAC: {}
  attention + FedMAC: {head: attention}
  FSM + FedAvg: {strategy: fedavg}
  FSM + FedOpt: {strategy: fedopt, server-learning-rate: 0.5}
  FSM + FedMAC, plain cross-entropy: {logit-adjustment: 0}
seeds: 3
