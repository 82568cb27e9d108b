"""One result: wires sources, kernels, the verifier and an encoder together."""
