"""`k8strain dashboard`: the history and the cluster in a browser. It needs the `dashboard` extra."""
