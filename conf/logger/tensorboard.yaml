# As well as metrics.csv. It needs the package tensorboard or tensorboardX.
_target_: lightning.pytorch.loggers.TensorBoardLogger
