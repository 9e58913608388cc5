"""Values and files, on their way into the pods and out of them."""
