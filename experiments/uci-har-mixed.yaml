# Each of the 21 training subjects is a device, and owns each of three signals with chance 0.5.
dataset: uci-har
modalities: {acc: signal, body_acc: signal, gyro: signal}
devices: 21
existence-rate: 0.5
rounds: 100
