"""The SoS language module. It runs in SoS's process, and holds no state."""
