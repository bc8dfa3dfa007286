"""The code that runs inside a box. It imports nothing else of agentnb, and the kernel trusts nothing that it says."""
