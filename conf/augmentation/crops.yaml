defaults:
  - flips
crops: 0.75
