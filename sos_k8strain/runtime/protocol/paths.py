"""The names of files and folders that both the kernel and an agent rely on."""

KEPT_FOLDER = ".k8strain"  # in a run's %output, for its logs
