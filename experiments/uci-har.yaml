# FedMultimodal's protocol: each of the 21 training subjects is split into 5 devices.
# Downloads the data set unless you pass --set data=PATH.
dataset: uci-har
devices: 105
dirichlet-alpha: 0.1
participation: 0.1
rounds: 200
