# @package _global_
distance:
  pixel_weight: 0.7  # with less, a decoder draws a dotted texture
