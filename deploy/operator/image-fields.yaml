# With this, an overlay's `images` also changes the image that the operator gives to supervisors.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
