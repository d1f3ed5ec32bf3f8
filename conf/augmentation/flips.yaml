_target_: imle.data.Augmentation
flips: true  # left to right
crops: 1.0  # the least share of each side that a crop keeps
