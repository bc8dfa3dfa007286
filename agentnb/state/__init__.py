"""What events add up to: a run's status, approvals, usage and cost, its steps and calls, and what comes next."""
