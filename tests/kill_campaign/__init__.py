"""Kills busy processes at seeded random moments, again and again, and checks what the log holds.

python -m tests.kill_campaign [KILLS [PART...]]
"""
