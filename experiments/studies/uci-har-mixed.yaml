# FedHyperM's comparison on three signals.
experiment: ../uci-har-mixed.yaml
settings: {start: random}
variants:
  FSM + FedMAC: {}
  hypergraph + MSA: {head: hypergraph, strategy: msa}
  masked FedAvg with dropout: {strategy: fedavg}
  masked FedAvg without dropout: {strategy: fedavg, modality-dropout: 0}
  zero-filled FedAvg: {strategy: fedavg, head: concat, masking: false, modality-dropout: 0, logit-adjustment: 0}
  FSM + FedMAC, closed-form start: {start: closed-form}
seeds: 3
