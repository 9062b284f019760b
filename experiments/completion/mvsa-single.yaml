# Tweets that lost their pictures, completed by a service that the run starts and stops.
# fedweave run experiments/completion/mvsa-single.yaml --set data=MVSA_Single
dataset: mvsa-single
devices: 100
dirichlet-alpha: 0.1
rounds: 20
missing-rate: 0.5
missing-modalities: [image]
completion:
  method: diffusion
  hold-out: 0.3
