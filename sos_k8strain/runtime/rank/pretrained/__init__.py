"""Pretrained models in a rank: mounts that load by their names on the hub, and adapters trained on them."""
