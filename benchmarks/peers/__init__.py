"""agentnb against its peers, on one loopback API: `make bench`, or `python -m benchmarks.peers [PART…] [--quick]`."""
