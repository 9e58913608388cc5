"""The operating system: files, processes, control groups and polling."""
