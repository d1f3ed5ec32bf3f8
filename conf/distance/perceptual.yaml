# Between the activations of a frozen network, which is downloaded unless it is a folder.
_target_: imle.objectives.Perceptual
network: microsoft/resnet-18  # a vision model of transformers
stages: 2  # its first stages or layers
pixel_weight: ${if_set:${oc.select:codes.share,null},0.7,0.1}  # with less, a decoder draws a dotted texture
resolution: null  # pixels, as the network sees them; the images' own by default
width: 768  # of the random projection in which examples are matched
