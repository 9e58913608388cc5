"""Repositories of the Hugging Face hub, which reach this machine through huggingface_hub."""
