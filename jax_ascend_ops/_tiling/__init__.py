"""Planning and running Ascend's split of an array into blocks and tiles."""
