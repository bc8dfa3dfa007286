"""Comparing agents, and finding by experiment which step or which words lost a run."""
