"""The K8sTrain Jupyter kernel."""
