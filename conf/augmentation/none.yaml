# Training sees the images as they are.
