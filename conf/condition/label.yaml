# The model is given the class.
_target_: imle.data.with_labels
