# Yin et al.: what FSM and each part of FedMAC add. FedAvg gets a tuned server step,
# or FedMAC's gain might be only its larger step.
experiment: ../uci-har-matched.yaml
settings: {start: random}
variants:
  FSM + FedMAC: {}
  attention + FedMAC: {head: attention}
  FSM + FedMAC without history: {history-rounds: 0}
  FSM + FedMAC without agreement: {agreement-floor: 1}
  FSM + FedAvg: {strategy: fedavg}
  FSM + FedAvg, step 1.5: {strategy: fedavg, server-learning-rate: 1.5}
  attention + FedAvg: {head: attention, strategy: fedavg}
seeds: 3
