defaults:
  - points

imle:
  # With a target: of two candidates under the absolute loss, each branch gets its right share.
  estimator: {candidates: 2}
  loss:
    penalty: ${if_set:${oc.select:data.target,null},absolute,squared}
