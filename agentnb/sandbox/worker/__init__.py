"""The code that runs inside a box. It imports nothing else of agentnb, and the kernel trusts nothing that it says.

Snapshots name the functions here that rebuild values, so those keep their modules, names and parameters.
"""
