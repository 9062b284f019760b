# The sentiment of tweets with pictures, 3 classes.
# fedweave run experiments/mvsa-single.yaml --set data=MVSA_Single
dataset: mvsa-single
devices: 20
dirichlet-alpha: 0.1
