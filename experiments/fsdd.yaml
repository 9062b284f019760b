# Spoken digits, tested on an unseen speaker.
# fedweave run experiments/fsdd.yaml --set data=free-spoken-digit-dataset
dataset: fsdd
devices: 20
dirichlet-alpha: 0.1
