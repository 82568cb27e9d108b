"""The arithmetic: stateless numpy kernels that each see one block."""
