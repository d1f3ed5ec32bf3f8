# Logistic regression of a data.target with two classes on the other columns.
_target_: imle.models.Logistic
