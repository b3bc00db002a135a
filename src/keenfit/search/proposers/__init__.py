"""Each proposer suggests starts of one kind. The policy decides when it is asked, and tries what it suggests."""
