"""The network and its decoders: tensors in, tensors out."""
