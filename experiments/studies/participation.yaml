# Yin et al.: heads and strategies as more devices take part.
experiment: ../uci-har-matched.yaml
settings: {start: random, rounds: 20}
grid:
  participation: [0.3, 0.5, 0.7, 1.0]
  head: [attention, fsm]
  strategy: [fedavg, fedprox, fedrs, fedopt, fedmac]
seeds: 2
