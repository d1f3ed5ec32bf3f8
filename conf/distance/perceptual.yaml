# Between the activations of a frozen network, which is downloaded unless it is a folder.
_target_: imle.objectives.Perceptual
network: microsoft/resnet-18  # a vision model of transformers
stages: 2  # its first stages or layers
pixel_weight: 0.1
resolution: null  # pixels, as the network sees them; the images' own by default
width: 768  # of the random projection in which examples are matched
