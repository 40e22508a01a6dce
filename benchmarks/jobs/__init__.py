"""What `interfaces.py` times."""

from jobs import commands, functions

TABLES = {
    "Functions beside a peer": ("peer", functions.WITH_PEERS),
    "Functions beside a baseline": ("baseline", functions.WITH_BASELINES),
    "Commands": ("baseline", commands.COMMANDS),
}
"""Each table's title, what its jobs stand beside, and the jobs."""
